"""Stockfish: the worth of every legal move of a position, and its own choice."""

import os
import re
import shutil

import chess

from statebench_jax.companions.processes import LineProcess
from statebench_jax.errors import StateBenchError

WORST = 1000  # centipawns: an illegal move's loss, and the bound of every worth and loss
_INFO = re.compile(r"\bmultipv (\d+) score (cp|mate) (-?\d+) .*?\bpv (\w+)")


def find_engine(name: str | None) -> str:
    places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/games"])  # where Debian puts it
    if found := shutil.which(os.path.expanduser(name or "stockfish"), path=places):
        return found
    raise StateBenchError(
        f"there is no program '{name or 'stockfish'}'. Name it with --engine, or install it: apt "
        "install stockfish, brew install stockfish, or conda install -c conda-forge stockfish"
    )


class Engine:
    """Each search has one thread and an empty table, so the same one gives the same result."""

    def __init__(self, path: str, depth: int, patience: float):
        self._process = LineProcess("the engine", [path])
        self.name, self.depth, self._patience = os.path.basename(path), depth, patience
        for line in self._process.ask("uci", min(patience, 30)):
            self.name = line.removeprefix("id name ") if line.startswith("id name ") else self.name
            if line == "uciok":
                break

    def close(self) -> None:
        self._process.close()

    def _search(self, fen: str, lines: int) -> tuple[str, dict[str, int]]:
        orders = f"ucinewgame\nsetoption name MultiPV value {lines}\nposition fen {fen}"
        ranked = {}
        for line in self._process.ask(f"{orders}\ngo depth {self.depth}", self._patience):
            if line.startswith("bestmove"):
                break
            if found := _INFO.search(line):
                rank, unit, amount, move = found.groups()
                worth = int(amount) * (WORST if unit == "mate" else 1)
                ranked[rank] = move, max(-WORST, min(WORST, worth))
        return line.split()[1], dict(ranked.values())

    def best_move(self, fen: str) -> str:
        return self._search(fen, 1)[0]

    def losses(self, fen: str) -> dict[str, int]:
        """Of each legal move, by its UCI name, against the best of them."""
        legal = {move.uci() for move in chess.Board(fen).legal_moves}
        worths = self._search(fen, len(legal))[1]
        if worths.keys() != legal:
            raise StateBenchError(f"{self.name} did not score every move of {fen}. Use Stockfish.")
        best = max(worths.values())
        return {move: min(WORST, best - worth) for move, worth in sorted(worths.items())}
