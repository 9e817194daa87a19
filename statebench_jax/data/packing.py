"""Training rows: programs drawn on the fly and packed end to end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from statebench_jax.config import Settings
from statebench_jax.config.schema import Task
from statebench_jax.data.encoding import Encoder
from statebench_jax.errors import StateBenchError
from statebench_jax.tasks.examples import Cell, draw_training_document, training_rng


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
        task, data = self.settings.task, self.settings.data
        rng = training_rng(self.settings.seed, step, row)
        lengths = training_lengths(task.min_assignments, task.longest(step))
        row_length, end = self.row_length(step), self.encoder.tokenizer.end
        size = row_length + 1  # the last token is only a target
        tokens, document_ids = np.zeros(size, np.int32), np.zeros(size, np.int32)
        is_value = np.zeros(size, bool)

        start = count = 0
        while start < size:
            filler = task.filler if rng.random() < task.filler_programs else 0.0
            reveal_rate = task.reveal_rate if rng.random() < task.reveal_programs else 0.0
            cell = task_cell(task, filler, lengths[rng.integers(len(lengths))])
            encoded = self.encoder.encode(draw_training_document(rng, cell, reveal_rate))
            piece = np.append(encoded.tokens, end)[: size - start]
            count += 1
            tokens[start : start + len(piece)] = piece
            document_ids[start : start + len(piece)] = count
            is_value[start : start + len(encoded.tokens)] = encoded.is_value[: size - start]
            start += len(piece)

        segment_ids = document_ids if data.isolate_documents else np.ones_like(document_ids)
        if data.loss_on == "all":
            places = np.arange(row_length, dtype=np.int32)
            weights = segment_ids[1:] == segment_ids[:-1]
        else:
            found = np.flatnonzero(is_value[1:])
            places = np.zeros(math.ceil(row_length * self.encoder.max_value_share), np.int32)
            places[: len(found)] = found
            weights = np.arange(len(places)) < len(found)
        return Batch(
            tokens[:-1], segment_ids[:-1], places, tokens[places + 1], weights.astype(np.float32)
        )
