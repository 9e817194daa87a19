"""Deterministic automata, and the level that each one's transition monoid gives it."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from statebench_jax.errors import StateBenchError
from statebench_jax.tasks.languages import UNASKED, Language, Word, check_names, digest_of
from statebench_jax.tasks.transition_monoids import automaton_level

MAX_STATES = 32_000
_PIECE = 4096  # symbols that are held as Python numbers at once
_MOST_DESCRIBED = 2000  # transitions that an instruction lists


def skewed_choices(
    rng: np.random.Generator, options: int, count: int, skew: float
) -> Int[np.ndarray, " count"]:
    """Choices that share one draw of odds, from a Dirichlet distribution with parameter 1 / skew.

    Under even odds, n steps on a cycle stray only about √n places, so a model can pass by counting
    that far. And its errors for one symbol can cancel those for another.
    """
    bounds = rng.dirichlet(np.full(options, 1 / skew)).cumsum()[:-1]
    return bounds.searchsorted(rng.random(count)).astype(np.int16)


class Automaton(Language):
    """A language that a table defines. The symbols of a test word are drawn uniformly.

    Parity is `transitions=[[0, 1], [1, 0]]` with `outputs=[0, 1]`: the symbols `1 0 1` have the
    labels `1 1 0`.

    Attributes:
      transitions: The state that follows each state and symbol. State 0 is the start.
      outputs: The number of each state's label, or `UNASKED`.
      states: Their names, for the instruction. By default they are numbered.
    """

    def __init__(
        self,
        name: str,
        symbols: Sequence[str],
        labels: Sequence[str],
        transitions: Int[np.ndarray, "states symbols"],
        outputs: Int[np.ndarray, " states"],
        *,
        states: Sequence[str] = (),
        instruction: str = "",
        shipped: bool = False,
    ):
        check_names(symbols, labels)
        if len(transitions) > MAX_STATES:
            raise StateBenchError(
                f"it has {len(transitions):,} states, but the limit is {MAX_STATES:,}."
            )
        self.name, self.symbols, self.labels = name, tuple(symbols), tuple(labels)
        self.transitions = np.ascontiguousarray(transitions, np.int16)
        self.outputs = np.asarray(outputs, np.int16)
        self.states = tuple(states) or tuple(map(str, range(len(transitions))))
        self.instruction = instruction or self._describe()
        if not shipped:
            table = hashlib.sha256(self.transitions.astype("<i2").tobytes()).hexdigest()
            self.digest = digest_of(self.symbols, self.labels, table, self.outputs.tolist())

    @functools.cached_property
    def level(self) -> str:  # type: ignore[override]
        return automaton_level(self.transitions, self.outputs)

    def draw(self, rng: np.random.Generator, length: int) -> Word:
        symbols = np.empty(length, np.int16)
        for start in range(0, length, _PIECE):
            piece = symbols[start : start + _PIECE]
            piece[:] = rng.integers(len(self.symbols), size=len(piece))
        return Word(symbols, self.run(symbols))

    def draw_skewed(self, rng: np.random.Generator, length: int, skew: float) -> Word:
        symbols = skewed_choices(rng, len(self.symbols), length, skew)
        return Word(symbols, self.run(symbols))

    def run(self, symbols: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        table, width = self.transitions.ravel().data, len(self.symbols)
        labels, state = np.empty(len(symbols), np.int16), 0
        for start in range(0, len(symbols), _PIECE):
            piece = symbols[start : start + _PIECE].tolist()
            states = [state := table[state * width + symbol] for symbol in piece]
            labels[start : start + _PIECE] = self.outputs[states]
        return labels

    def shortest_like(self, symbols: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
        """A shortest word that ends in the same state."""
        table, width, state = self.transitions.ravel().data, len(self.symbols), 0
        for symbol in symbols.tolist():
            state = table[state * width + symbol]
        backwards = []
        while state:
            state, symbol = self._way_in[state]
            backwards.append(symbol)
        return np.array(backwards[::-1], np.int16)

    @functools.cached_property
    def _way_in(self) -> dict[int, tuple[int, int]]:
        """The state and symbol by which a search from the start first comes to each state."""
        ways, found = {0: (0, 0)}, [0]
        for state in found:
            for symbol, following in enumerate(self.transitions[state].tolist()):
                if following not in ways:
                    ways[following] = state, symbol
                    found.append(following)
        return ways

    def _describe(self) -> str:
        """The whole table in words, if it is small."""
        if self.transitions.size > _MOST_DESCRIBED:
            return Language.instruction
        lines = [f"A machine starts in state {self.states[0]}, and reads symbols in order."]
        for state, row, output in zip(self.states, self.transitions, self.outputs, strict=True):
            pairs = zip(self.symbols, row, strict=True)
            moves = ", ".join(f"{symbol} leads to {self.states[to]}" for symbol, to in pairs)
            label = "no label" if output == UNASKED else f"the label {self.labels[output]}"
            lines.append(f"State {state} has {label}. From there, {moves}.")
        return " ".join([*lines, "Give the label of its state after these symbols."])
