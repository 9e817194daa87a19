"""Where an evaluation's examples come from: a seed, or rows that were read."""

import dataclasses
import hashlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Int

from statebench_jax.config import Settings
from statebench_jax.config.selection import choose_rows
from statebench_jax.errors import StateBenchError, warn
from statebench_jax.rows.fields import Row, checked_rows
from statebench_jax.rows.reading import refuse_faults
from statebench_jax.rows.repeats import Repeats
from statebench_jax.tasks import FILLER_KINDS, Bundle, Cell, Document, Example, Format, Kind
from statebench_jax.tasks.examples import draw_example
from statebench_jax.tasks.frozen import FROZEN_SETS, frozen_label, text_digest
from statebench_jax.tasks.program import MAX_VARIABLES


class Source(NamedTuple):
    indices: Mapping[Cell, Sequence[int]]
    example: Callable[[Cell, int], Example]
    seed: int | None = None
    name: str = ""  # of rows that were read, or of a frozen set, with a digest of them


def row_digest(example: Example) -> str:
    """Identifies a row by its content, since another NumPy may draw other rows from a seed."""
    document, words = example.document, example.document.format
    wording = (words.instruction, words.question, words.newlines, words.patterns, words.values)
    digest = hashlib.sha256(repr((wording, words.registers, document.text)).encode())
    for array in (document.lines, example.choices):
        digest.update(np.ascontiguousarray(array, "<i2").tobytes())
    return digest.hexdigest()[:12]


def generated(indices: Mapping[Cell, Sequence[int]], seed: int) -> Source:
    return Source(indices, lambda cell, index: draw_example(cell, seed, index), seed)


def chosen(settings: Settings, options: Mapping[str, Any], preset: str | None) -> Source:
    """The rows of `choose_rows`. Those of a frozen set are checked first, and bear its name."""
    indices, seed = choose_rows(settings, options, preset)
    if preset not in FROZEN_SETS:
        return generated(indices, seed)
    frozen = FROZEN_SETS[preset]
    frozen.check(indices)
    return generated(indices, seed)._replace(name=frozen.label)


def from_rows(name: str | os.PathLike[str], formats: Sequence[Format], reword: bool) -> Source:
    """Check every row, and keep them in a temporary file, to be scored shortest first.

    With `reword`, a row that does not start with our instruction is put in our words.
    """
    spool, digest = tempfile.TemporaryFile(), hashlib.sha256()  # noqa: SIM115
    places: dict[Cell, list[int]] = {}
    texts: dict[Cell, list[str]] = {}
    faults, reworded, repeats = [], 0, Repeats()

    def example(cell: Cell, index: int) -> Example:
        spool.seek(places[cell][index])
        return _load_example(spool, cell.format)

    weakref.finalize(example, spool.close)
    for row in checked_rows(name, formats, repeats):
        if isinstance(row, str):
            faults.append(row)
            continue
        posed = row.example
        prefix, completion = posed.document.render()
        digest.update(repr((prefix, completion, posed.choices.tolist())).encode())
        texts.setdefault(row.cell, []).append(text_digest(posed, prefix))
        if reword and not prefix.startswith(row.cell.format.instruction):
            posed = _in_our_words(row)
            reworded += 1
        places.setdefault(row.cell, []).append(spool.tell())
        _dump_example(spool, posed, row.cell.format)
    refuse_faults(faults, " `audit` lists them all.")
    if repeats.count:
        warn(repeats.notice())
    if reworded:
        warn(
            f"{reworded:,} rows are not in our wording, which alone the compact tokenizer spells. "
            "Their statements are scored with our instruction, filler, names and values."
        )
    label = f"{os.path.basename(os.fspath(name).rstrip('/'))} {digest.hexdigest()[:8]}"
    indices = {cell: range(len(offsets)) for cell, offsets in places.items()}
    return Source(indices, example, None, frozen_label(texts) or label)


def _dump_example(spool: IO[bytes], example: Example, base: Format) -> None:
    """Of its format, only what differs from `base` is stored."""
    words = example.document.format
    own_words = None if words is base else (words.registers, words.values)
    document = dataclasses.replace(example.document, format=None)  # type: ignore[arg-type]
    pickle.dump((example._replace(document=document), own_words), spool)


def _load_example(spool: IO[bytes], base: Format) -> Example:
    example, own_words = pickle.load(spool)
    words = base
    if own_words:
        registers, values = own_words
        words = dataclasses.replace(base, registers=registers, values=values, shared=False)
    return example._replace(document=dataclasses.replace(example.document, format=words))


def _renaming(used: Int[np.ndarray, " N"], own: int, free: range, size: int) -> np.ndarray:
    """Numbers from `own` on become unused ones from `free`, as far as those last."""
    mapping, foreign = np.arange(size), np.unique(used[used >= own])
    spare = np.setdiff1d(free, used)[: len(foreign)]
    mapping[foreign[: len(spare)]] = spare
    return mapping


def _in_our_words(row: Row) -> Example:
    document, choices, *_ = row.example
    base, words = row.cell.format, document.format
    kind, target, argument = document.lines
    is_value = (kind == Kind.LITERAL) | (kind == Kind.ASSERTION)
    is_name = kind == Kind.COPY
    names = _renaming(
        target, len(base.registers), range(1, MAX_VARIABLES + 1), len(words.registers)
    )
    used = np.append(argument[is_value], choices)
    values = _renaming(used, len(base.values), range(len(base.values)), len(words.values))
    lines = np.stack([kind, names[target], argument]).astype(np.int16)
    lines[2, is_value] = values[argument[is_value]]
    lines[2, is_name] = names[argument[is_name]]
    if names[target].max() >= len(base.registers) or values[used].max() >= len(base.values):
        raise StateBenchError(
            f"{row.example.id} has more names or values than the compact tokenizer spells."
        )
    bundle = Bundle.of(Document(lines, document.answers, base))
    if len(row.filler_before):
        filler = FILLER_KINDS.get(row.cell.filler_kind, Kind.FILLER)
        owner = np.zeros_like(row.filler_before)
        bundle = bundle.with_filler_at(np.random.default_rng(0), row.filler_before, owner, filler)
    return row.example._replace(document=bundle.documents()[0], choices=values[choices])
