"""Whole examples: test rows with their choices, and training documents with reveals."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from statebench_jax.tasks.choices import draw_choices
from statebench_jax.tasks.documents import Document, compose
from statebench_jax.tasks.formats import get_format
from statebench_jax.tasks.levels import to_level
from statebench_jax.tasks.program import TMP, Kind, last_write, trace
from statebench_jax.tasks.sampler import sample_published

# Training and test rows come from different streams even when their seeds are equal.
_TRAINING_STREAM, _TEST_STREAM = 0, 1


@dataclasses.dataclass(frozen=True, order=True)
class Cell:
    """A kind of program. A table of results has a row for each."""

    level: str
    suite: str
    format: str
    variables: int
    filler: float
    assignments: int


class Example(NamedTuple):
    document: Document
    choices: Int[np.ndarray, "5 R"]
    correct_choice: int


def training_rng(seed: int, step: int, row: int) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(_TRAINING_STREAM, step, row))
    )


def draw_example(cell: Cell, seed: int, index: int) -> Example:
    """Test row `index` of a cell. Cells that differ in level or filler rewrite one program."""
    key = (_TEST_STREAM, cell.variables, cell.assignments, index)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    program = to_level(sample_published(rng, cell.variables, cell.assignments), cell.level)
    choices, correct = draw_choices(rng, program, cell.level)
    stops = get_format(cell.format).mean_statement_length(program)
    document = compose(program, choices[correct]).with_filler(rng, cell.filler, stops)
    return Example(document, choices, correct)


def draw_training_document(rng: np.random.Generator, cell: Cell, reveal_rate: float) -> Document:
    """A program and its answer. `reveal_rate` of its steps are followed by one true assertion.

    A step is the opening, a reset or a swap. Asking straight after a literal matters on the
    hardest level: it teaches a model to store and read a value before it can follow a swap.

    `TMP <- a; a <- b; b <- TMP; a ?= 7; TMP <- …`
    """
    source = sample_published(rng, cell.variables, cell.assignments)
    program = to_level(source, cell.level)
    value = trace(program).value
    document = compose(program, value[last_write(program, program.registers, len(program))])

    ends_step = (source.kind == Kind.LITERAL) | (source.argument == TMP)
    after_step = np.flatnonzero(ends_step)[cell.variables :] + 1
    before = after_step[rng.random(len(after_step)) < reveal_rate]
    asked = rng.integers(cell.variables + 1, size=len(before))
    revealed = value[last_write(program, asked, before)]
    document = document.insert(before, Kind.ASSERTION, asked, revealed)
    stops = get_format(cell.format).mean_statement_length(program)
    return document.with_filler(rng, cell.filler, stops)
