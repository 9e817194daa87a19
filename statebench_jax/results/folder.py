"""A folder of scored programs: `examples.jsonl`, and the table and plot that are made from it."""

import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence

from etils import epath

from statebench_jax.results.conditions import Condition, How, Who
from statebench_jax.results.examples import ScoredProgram
from statebench_jax.results.lines import EXAMPLES, VERSION, read_examples
from statebench_jax.results.recipes import RUN
from statebench_jax.results.records import to_csv
from statebench_jax.results.sizes import SIZE
from statebench_jax.results.tallies import Tally, tally
from statebench_jax.storage import files, lock, paths
from statebench_jax.tasks import Cell

__all__ = [
    *("EXAMPLES", "PLOT", "SUPERSEDED", "TABLE"),
    *("ResultFolder", "among", "covers", "read_examples", "to_csv", "with_asked"),
]

TABLE, PLOT, SUPERSEDED = "results.csv", "extrapolation.png", "superseded"
_TABLE_SHARE = 0.02  # of an evaluation's time, at most, goes to keeping the table up to date


def _place(condition: Condition, assignments: int) -> tuple[object, ...]:
    """A cell of generated rows, whoever was scored on it and however, in a frozen set or not."""
    return condition.level, condition.kind._replace(rows=""), assignments


def _places(cell: Cell, seed: int) -> list[tuple[object, ...]]:
    """Version 1 did not record the digest of a format file."""
    condition = Condition.of_cell(Who("", ""), How(), cell, seed)
    return [_place(c, cell.assignments) for c in (condition, _without_format_digest(condition))]


def _without_format_digest(condition: Condition) -> Condition:
    return dataclasses.replace(condition, kind=condition.kind._replace(format_digest=""))


def among(
    examples: Iterable[ScoredProgram], cells: Iterable[Cell], seed: int
) -> list[ScoredProgram]:
    """The examples of those cells that were generated from that seed."""
    wanted = {place for cell in cells for place in _places(cell, seed)}
    return [e for e in examples if _place(e.condition, e.assignments) in wanted]


def covers(
    examples: Sequence[ScoredProgram], rows: Mapping[Cell, Sequence[int]], seed: int
) -> bool:
    """Whether all these generated rows are among the examples."""
    scored: dict[tuple[object, ...], set[int]] = {}
    for example in examples:
        scored.setdefault(_place(example.condition, example.assignments), set()).add(example.index)
    return all(
        set(indices) <= set().union(*(scored.get(place, ()) for place in _places(cell, seed)))
        for cell, indices in rows.items()
    )


def with_asked(
    examples: Sequence[ScoredProgram], rows: Mapping[Cell, Sequence[int]], seed: int
) -> list[ScoredProgram]:
    """Version 1 did not record how many examples were asked for, so `rows` must say."""
    counts = {place: len(rows[cell]) for cell in rows for place in _places(cell, seed)}
    return [
        e
        if e.asked
        else dataclasses.replace(e, asked=counts.get(_place(e.condition, e.assignments)))
        for e in examples
    ]


class ResultFolder:
    """The scores of one set of weights. Those of any other are moved to `superseded/`.

    Its caller holds the folder's lock, and closes it. The plot is there only while it shows all
    the examples, so a folder without one was not scored to the end.
    """

    def __init__(self, folder: epath.Path, who: Who):
        self.examples_path = folder / EXAMPLES
        self.table_path = folder / TABLE
        self.plot_path = folder / PLOT
        stored = read_examples(
            folder,
            lambda weights, step: who if weights == who.weights else Who.unknown(weights, step),
        )
        others = [example.condition.who for example in stored if example.condition.who != who]
        self.superseded: epath.Path | None = None
        if others:
            self._set_aside(folder, f"step-{others[0].step}")
        elif not self.examples_path.exists() and self.table_path.exists():
            self._set_aside(folder, "unknown")
        self._examples = {e.slot: e for e in stored if e.condition.who == who}
        self._lines = files.LineFile(self.examples_path, self._records(), VERSION)
        self._unsaved: list[ScoredProgram] = []
        self._has_outdated_lines = self._is_changed = self._table_is_stale = False
        self._table_due = 0.0

    def _set_aside(self, folder: epath.Path, name: str) -> None:
        self.superseded = paths.unused_name(folder / SUPERSEDED / name)
        beside = folder / RUN, folder / SIZE
        # The examples go last: while they are here, a rerun finishes the move.
        for path in (self.plot_path, self.table_path, *beside, self.examples_path):
            if path.exists():
                paths.move(path, self.superseded / path.name)

    def _records(self) -> list[files.Record]:
        return [example.record() for example in self._examples.values()]

    @property
    def examples(self) -> list[ScoredProgram]:
        return list(self._examples.values())

    def find(self, slot: tuple[Condition, int, int, int], row: str) -> ScoredProgram | None:
        """The stored score of this very row, if there is one. A row with none is tried again."""
        example = self._examples.get(slot) or self._with_format_digest(slot, row)
        return example if example and example.row == row and example.score is not None else None

    def _with_format_digest(
        self, slot: tuple[Condition, int, int, int], row: str
    ) -> ScoredProgram | None:
        """A line of version 1 lacks it. If its row is the same, so was its format."""
        condition, *place = slot
        if not condition.kind.format_digest:
            return None
        example = self._examples.get((_without_format_digest(condition), *place))  # type: ignore[arg-type]
        if example is None or example.row != row:
            return None
        del self._examples[example.slot]
        self._examples[slot] = dataclasses.replace(example, condition=condition)
        self._has_outdated_lines = self._table_is_stale = True
        return self._examples[slot]

    def add(self, example: ScoredProgram) -> None:
        """`flush` saves it."""
        before = self._examples.get(example.slot)
        if before != example:
            self._has_outdated_lines |= before is not None
            self._examples[example.slot] = example
            self._unsaved.append(example)

    def flush(self) -> None:
        if not self._unsaved:
            return
        lock.check_held(self.examples_path.parent)
        if not self._is_changed:
            self.plot_path.unlink(missing_ok=True)
        self._lines.append([example.record() for example in self._unsaved])
        self._unsaved, self._is_changed, self._table_is_stale = [], True, True

    def update_table(self) -> None:
        """Between cells. Rewriting it after each would take time quadratic in their number."""
        if self._table_is_stale and time.monotonic() >= self._table_due:
            started = time.monotonic()
            self.write_table()
            self._table_due = started + (time.monotonic() - started) / _TABLE_SHARE

    def write_table(self) -> list[Tally]:
        """After saving the examples that it counts."""
        self.flush()
        if self._has_outdated_lines:
            self._lines.replace(self._records())
        self._lines.flush()
        tallies = tally(self._examples.values())
        paths.write_whole(self.table_path, to_csv([t.record() for t in tallies], VERSION))
        self._has_outdated_lines = self._table_is_stale = False
        return tallies

    def close(self) -> None:
        """An evaluation that is interrupted leaves a table of what it did score."""
        self.flush()
        if self._table_is_stale:
            lock.check_held(self.examples_path.parent)
            self.write_table()
