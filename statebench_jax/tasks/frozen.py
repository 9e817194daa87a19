"""Frozen test sets. Each has a name with a version, and its rows never change.

The rows are drawn and not stored. `frozen_digests.json` has a digest of the text of each cell, so
a NumPy that drew other rows would be noticed before any of them was scored.
"""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

import numpy as np

from statebench_jax.errors import StateBenchError
from statebench_jax.tasks.cells import Cell, mix, published_grid
from statebench_jax.tasks.examples import Example, draw_example
from statebench_jax.tasks.format_files import get_format
from statebench_jax.tasks.levels import LEVELS


@dataclasses.dataclass(frozen=True)
class FrozenSet:
    """The paper's grid of lengths and filler, at all four levels, in `integer-code`."""

    name: str
    suite: str
    variables: tuple[int, ...]
    seed: int = 2611

    def rows(self) -> dict[Cell, list[int]]:
        return published_grid(mix(LEVELS, self.suite, [get_format("integer-code")], self.variables))

    @property
    def digests(self) -> Mapping[str, str]:
        """By `cell_key`."""
        return _stored_digests()[self.name]

    @property
    def label(self) -> str:
        """What results record: the name, and a digest of the whole set."""
        return f"{self.name} {combined(self.digests.values())}"

    def drawn_digest(self, cell: Cell, indices: Sequence[int]) -> str:
        examples = (draw_example(cell, self.seed, index) for index in indices)
        return combined(text_digest(example, example.document.render()[0]) for example in examples)

    def check(self, rows: Mapping[Cell, Sequence[int]]) -> None:
        for cell, indices in rows.items():
            if self.drawn_digest(cell, indices) != self.digests[cell_key(cell)]:
                raise StateBenchError(
                    f"with NumPy {np.__version__}, the rows of {cell_key(cell)} are not those of "
                    f"{self.name}. Install the NumPy of requirements.txt, or give --rows a copy "
                    "of the set."
                )


FROZEN_SETS = {
    frozen.name: frozen
    for frozen in (
        FrozenSet("published-v1", "published", (2, 4, 8, 16)),
        FrozenSet("strict-v1", "strict", (6, 8, 16)),
    )
}


def cell_key(cell: Cell) -> str:
    filler = f" {cell.filler_kind}={cell.filler:g}" if cell.filler else ""
    return f"{cell.level} m={cell.variables} n={cell.assignments}{filler}"


def text_digest(example: Example, prefix: str) -> str:
    """Of what a model is asked: the prefix, the choices, and which of them is right."""
    document = example.document
    choices = [document.format.assertions(document.queried, choice) for choice in example.choices]
    text = "\0".join([prefix, *choices, str(example.correct_choice)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def combined(digests: Iterable[str]) -> str:
    """Their order does not matter."""
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:12]


def frozen_label(texts: Mapping[Cell, Sequence[str]]) -> str | None:
    """Given each row's `text_digest`: the label of the set of which these are whole cells."""
    found = {cell: combined(digests) for cell, digests in texts.items()}
    for frozen in FROZEN_SETS.values():
        if found and all(frozen.digests.get(cell_key(cell)) == found[cell] for cell in found):
            return frozen.label
    return None


@functools.cache
def _stored_digests() -> dict[str, dict[str, str]]:
    return json.loads(resources.files(__package__).joinpath("frozen_digests.json").read_bytes())
