"""Training rows: programs drawn on the fly and packed end to end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from statebench_jax.config import Settings, replace
from statebench_jax.config.schema import Task
from statebench_jax.data.encoding import Encoder
from statebench_jax.errors import StateBenchError
from statebench_jax.tasks import Bundle, Cell
from statebench_jax.tasks.examples import draw_training_bundle, draw_training_document, training_rng

_TOKENS_A_LINE = 4  # as in `a <- 3;`. It only decides how many programs are drawn at a time.


class Batch(NamedTuple):
    """Rows of T tokens, and the Q places in each whose next token the loss asks for."""

    tokens: Int[np.ndarray, "... T"]
    segment_ids: Int[np.ndarray, "... T"]
    places: Int[np.ndarray, "... Q"]
    targets: Int[np.ndarray, "... Q"]
    weights: Float[np.ndarray, "... Q"]  # 0 where a row has fewer than Q such places


def training_lengths(least: int, most: int) -> list[int]:
    """Doublings from the least to the most: 8, 16, … 256."""
    lengths = [least]
    while lengths[-1] < most:
        lengths.append(min(2 * lengths[-1], most))
    return lengths


def task_cell(task: Task, filler: float, assignments: int) -> Cell:
    return Cell(task.level, task.suite, task.format, task.variables, filler, assignments)


def _most_tokens(task: Task, encoder: Encoder, assignments: int) -> int:
    """About the most tokens that a training program of this length takes."""
    cell = task_cell(task, task.filler if task.filler_programs else 0, assignments)
    rng = np.random.default_rng(0)
    samples = (draw_training_document(rng, cell, task.reveal_rate) for _ in range(32))
    return max(len(encoder.encode(document).tokens) for document in samples)


def _round_up(tokens: int) -> int:
    return -(-tokens // 128) * 128


def fit_row_length(settings: Settings, encoder: Encoder) -> int:
    """`data.row_length`, or if that is 0, the least multiple of 128 that holds a long program."""
    task, given = settings.task, settings.data.row_length
    longest = _most_tokens(task, encoder, task.max_assignments)
    if 0 < given < longest:
        raise StateBenchError(
            f"data.row_length is {given}, but programs of {task.max_assignments} assignments take "
            f"about {longest} tokens. Raise it, set it to 0 to fit them, or lower "
            "task.max_assignments."
        )
    return given or _round_up(longest)


def derive_sizes(settings: Settings, encoder: Encoder) -> Settings:
    """Fill in the row length and the vocabulary's size, which follow from the tokenizer."""
    needed, given = encoder.tokenizer.size, settings.model.vocab_size
    if 0 < given < needed:
        raise StateBenchError(
            f"model.vocab_size is {given}, but the tokenizer has {needed} tokens. "
            "Use --config.model.vocab_size=0 to fit it."
        )
    row_length = fit_row_length(settings, encoder)
    return replace(
        settings, {"model.vocab_size": given or _round_up(needed), "data.row_length": row_length}
    )


def count_places(settings: Settings, encoder: Encoder, row_length: int) -> int:
    """The most tokens of a row that the loss can ask for."""
    share = 1 if settings.data.loss_on == "all" else encoder.max_value_share
    return math.ceil(row_length * share)


class Packer:
    """Row `row` of step `step` is a pure function of those two numbers and the seed."""

    def __init__(self, settings: Settings, encoder: Encoder):
        self.settings, self.encoder = settings, encoder
        task, self._short_row = settings.task, settings.data.row_length
        if task.longest(0) < task.max_assignments:
            fitted = _round_up(_most_tokens(task, encoder, task.longest(0)))
            self._short_row = min(self._short_row, fitted)

    def row_length(self, step: int) -> int:
        short = step < self.settings.task.short_steps
        return self._short_row if short else self.settings.data.row_length

    def tokens_before(self, step: int) -> int:
        short = min(step, self.settings.task.short_steps)
        rows = short * self._short_row + (step - short) * self.settings.data.row_length
        return rows * self.settings.train.batch_size

    def batch(self, step: int, rows: Sequence[int] | None = None) -> Batch:
        rows = range(self.settings.train.batch_size) if rows is None else rows
        return Batch(*map(np.stack, zip(*(self.row(step, row) for row in rows), strict=True)))

    def row(self, step: int, row: int) -> Batch:
        """Programs are added until the row is full, and the last is cut at the row's end."""
        data, row_length = self.settings.data, self.row_length(step)
        rng = training_rng(self.settings.seed, step, row)
        size = row_length + 1  # the last token is only a target
        pieces, left = [], size
        while left > 0:
            pieces.append(self.encoder.encode_bundle(self._draw(rng, step, left)))
            left -= len(pieces[-1][0])
        tokens, is_value, sizes = (
            np.concatenate(each)[:size] for each in zip(*pieces, strict=True)
        )
        document_ids = np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int32), sizes)[:size]

        segment_ids = document_ids if data.isolate_documents else np.ones_like(document_ids)
        if data.loss_on == "all":
            places = np.arange(row_length, dtype=np.int32)
            weights = segment_ids[1:] == segment_ids[:-1]
        else:
            found = np.flatnonzero(is_value[1:])
            places = np.zeros(count_places(self.settings, self.encoder, row_length), np.int32)
            places[: len(found)] = found
            weights = np.arange(len(places)) < len(found)
        return Batch(
            tokens[:-1], segment_ids[:-1], places, tokens[places + 1], weights.astype(np.float32)
        )

    def _draw(self, rng: np.random.Generator, step: int, tokens: int) -> Bundle:
        """Programs that take about that many tokens, or more."""
        task = self.settings.task
        options = training_lengths(task.min_assignments, task.longest(step))
        lines, framing = tokens / _TOKENS_A_LINE, 2 * (task.variables + 1)
        lengths = rng.choice(options, math.ceil(lines / (options[0] + framing)))
        lengths = lengths[: np.searchsorted(np.cumsum(lengths + framing), lines) + 1]
        filler = task.filler * (rng.random(len(lengths)) < task.filler_programs)
        reveal_rate = task.reveal_rate * (rng.random(len(lengths)) < task.reveal_programs)
        return draw_training_bundle(rng, task_cell(task, 0, 0), lengths, filler, reveal_rate)
