"""A few failed examples, with their programs drawn again from their seeds."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from statebench_jax.config.selection import stored_files
from statebench_jax.errors import StateBenchError
from statebench_jax.reports.curves import Curve
from statebench_jax.reports.entries import Entry
from statebench_jax.rows.sources import row_digest
from statebench_jax.storage.files import Record
from statebench_jax.tasks import FORMATS, Cell, draw_example, get_format, get_monoid
from statebench_jax.tasks.cells import WORD_PROBLEM
from statebench_jax.tasks.formats import word_format

_SHOWN = 8
_EXCERPT = 400  # characters from each end


class Failure(NamedTuple):
    title: str
    text: str
    registers: list[tuple[str, str, str]]  # its name, the right value and the model's
    reply: str


def excerpt(text: str) -> str:
    if len(text) <= 3 * _EXCERPT:
        return text
    left_out = len(text) - 2 * _EXCERPT
    return f"{text[:_EXCERPT]}\n[… {left_out:,} characters …]\n{text[-_EXCERPT:]}"


def on_programs(curves: Sequence[Curve]) -> list[Failure]:
    """The shortest failure of a model on a level, taking the models in turn."""
    by_model: dict[str, list[tuple[Curve, Entry, Record]]] = {}
    for curve in curves:
        wrong = [
            (curve, s, e) for s, each in curve.seeds.items() for e in each if e["exact"] is False
        ]
        if wrong:
            shortest = min(wrong, key=lambda found: found[2]["assignments"])
            by_model.setdefault(curve.model, []).append(shortest)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_model.values()))
    return [
        Failure(
            f"{curve.model} on {curve.level}, {e['assignments']:,} assignments "
            f"({curve.kind.caption()})",
            excerpt(_prefix(entry, e) or f"The row {e.get('example_id')} is not stored here."),
            [(name, value, e["prediction"][name]) for name, value in e["expected"].items()],
            excerpt(e.get("reply", "")),
        )
        for curve, entry, e in itertools.islice(filter(None, turns), _SHOWN)
    ]


def on_questions(names: dict[Entry, str]) -> list[Failure]:
    """Those of a suite whose examples have a question and an expected answer."""
    by_model = [
        [(name, e) for e in entry.examples if "expected" in e and e["score"] is False]
        for entry, name in names.items()
    ]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_model))
    return [
        Failure(
            f"{name} on {e['example_id']}",
            excerpt(e["question"]),
            [("answer", e["expected"], e["prediction"])],
            excerpt(e["reply"]),
        )
        for name, e in itertools.islice(filter(None, turns), _SHOWN)
    ]


def _prefix(entry: Entry, example: Record) -> str | None:
    """None for a row from a file, or in a format that is not at hand."""
    if example["seed"] is None:
        return None
    stored = stored_files(entry.settings.task) if entry.settings else {}
    sources = [*stored.items(), (example["format"], None)]
    for name, text in sources:
        try:
            if example["suite"] == WORD_PROBLEM:
                words = word_format(get_monoid(name, text))
            elif text or name in FORMATS:
                words = get_format(name, text)
            else:
                continue
        except StateBenchError:
            continue
        fields: Record = {n: example[n] for n in Cell.__dataclass_fields__} | {"format": words}
        drawn = draw_example(Cell(**fields), example["seed"], example["index"])
        if row_digest(drawn) == example["row"]:
            return drawn.document.render()[0]
    return None
