"""Whole examples: test rows with their choices, and training documents with reveals."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from statebench_jax.tasks.choices import draw_choices
from statebench_jax.tasks.documents import Bundle, Document, compose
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
    stops = get_format(cell.format).mean_statement_lengths(program, np.array([len(program)]))
    bundle = Bundle.of(compose(program, choices[correct]))
    (document,) = bundle.with_filler(rng, np.array([cell.filler]), stops).documents()
    return Example(document, choices, correct)


def draw_training_document(rng: np.random.Generator, cell: Cell, reveal_rate: float) -> Document:
    each = (np.array([value]) for value in (cell.assignments, cell.filler, reveal_rate))
    return draw_training_bundle(rng, cell, *each).documents()[0]


def draw_training_bundle(
    rng: np.random.Generator,
    cell: Cell,
    assignments: Int[np.ndarray, " P"],
    filler: Float[np.ndarray, " P"],
    reveal_rate: Float[np.ndarray, " P"],
) -> Bundle:
    """Programs of the cell's kind with their answers, each with its own length and filler.

    `reveal_rate` of a program's steps are followed by one true assertion. A step is the opening,
    a reset or a swap. Asking straight after a literal matters on the hardest level: it teaches a
    model to store and read a value before it can follow a swap.

    `TMP <- a; a <- b; b <- TMP; a ?= 7; TMP <- …`
    """
    registers = np.append(np.arange(1, cell.variables + 1), TMP)
    sizes, numbers = assignments + len(registers), np.arange(len(assignments))
    ends, owner = np.cumsum(sizes), np.repeat(numbers, sizes)
    source = sample_published(rng, cell.variables, assignments)
    program = to_level(source, cell.level, owner)

    step = np.flatnonzero((source.kind == Kind.LITERAL) | (source.argument == TMP))
    step = step[step - (ends - sizes)[owner[step]] >= cell.variables]
    step = step[rng.random(len(step)) < reveal_rate[owner[step]]]
    before = np.append(step + 1, np.repeat(ends, len(registers)))
    asked = np.append(rng.choice(registers, len(step)), np.tile(registers, len(sizes)))
    values = trace(program).value[last_write(program, asked, before)]

    lines = np.stack([program.kind, program.target, program.argument])
    bundle = Bundle(lines, ends, len(registers))
    bundle = bundle.insert(before, owner[before - 1], Kind.ASSERTION, asked, values)
    stops = get_format(cell.format).mean_statement_lengths(program, sizes)
    return bundle.with_filler(rng, filler, stops)
