"""The scoring loop: shortest first, saving as it goes, and skipping what is already scored."""

import base64
import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from statebench_jax.display import Progress, say
from statebench_jax.errors import warn
from statebench_jax.scoring import metrics, plot, table
from statebench_jax.scoring.scorer import Question, Scorer
from statebench_jax.storage import files
from statebench_jax.storage.files import Record
from statebench_jax.storage.results import ResultFiles
from statebench_jax.tasks import Cell, Document, Example, draw_example, get_format


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """What an evaluation asked for. It prints as a table, and a notebook shows its plot too."""

    rows: list[Record]  # as in results.csv
    examples: list[Record]  # as in examples.jsonl
    table_path: epath.Path
    plot_path: epath.Path
    title: str
    trained: tuple[int, int] | None

    def plot(self) -> Figure:
        return plot.draw(self.rows, self.title, self.trained)

    def __repr__(self) -> str:
        return table.as_text(self.rows)

    def _repr_html_(self) -> str:
        image = base64.b64encode(plot.to_png(self.plot())).decode()
        tag = f'<img alt="accuracy against length" width="720" src="data:image/png;base64,{image}">'
        return table.as_html(self.rows) + tag


def score_cells(
    scorer: Scorer,
    counts: Mapping[Cell, int],
    *,
    seed: int,
    batch_size: int,
    out: epath.Path,
    title: str,
    trained: tuple[int, int] | None,
) -> Results:
    """Score the first `counts[cell]` test rows of each cell, and write the files in `out`."""
    asked: list[Record] = []
    warned: set[str] = set()
    total = sum(cell.assignments * count for cell, count in counts.items())
    with files.locked(out), Progress("score", total) as progress:
        store = ResultFiles(out, scorer.weights)
        if store.superseded:
            say(f"Results of other weights were moved to {store.superseded}")
        for cell in sorted(counts, key=lambda cell: cell.assignments):
            found: list[Record] = []
            for start in range(0, counts[cell], batch_size):
                indices = range(start, min(start + batch_size, counts[cell]))
                examples = {index: draw_example(cell, seed, index) for index in indices}
                warn_unfamiliar(scorer, (e.document for e in examples.values()), warned)
                found += _score_batch(scorer, store, cell, seed, examples)
                progress.advance(cell.assignments * len(indices))
            asked += found
            store.write_table(metrics.summarise(store.examples))
            exact = sum(example["exact"] for example in found)
            status = f"{cell.assignments:,} assignments  {exact}/{len(found)} exact"
            progress.report(status, time_left=False)
        figure = plot.draw(metrics.summarise(store.examples), title, trained)
        files.write_whole(store.plot_path, plot.to_png(figure))
    return Results(
        metrics.summarise(asked), asked, store.table_path, store.plot_path, title, trained
    )


def _score_batch(
    scorer: Scorer, store: ResultFiles, cell: Cell, seed: int, examples: Mapping[int, Example]
) -> list[Record]:
    shared = {**dataclasses.asdict(cell), "seed": seed, "weights": scorer.weights, **scorer.details}
    records: dict[int, dict[str, Any]] = {
        index: {**shared, "index": index, "row": _digest(example)}
        for index, example in examples.items()
    }
    missing = [index for index, record in records.items() if not store.find(record)]
    if missing:
        names = get_format(cell.format).registers
        replies = scorer.reply([Question(*examples[index][:2]) for index in missing])
        for index, reply in zip(missing, replies, strict=True):
            document, _, correct = examples[index]
            pairs = zip(document.queried, document.answer, strict=True)
            expected = {names[register]: str(value) for register, value in pairs}
            records[index] |= metrics.mark(expected, reply.values, reply.choice_scores, correct)
        store.add([records[index] for index in missing])
    return [store.find(record) or record for record in records.values()]


def _digest(example: Example) -> str:
    """Identifies a row by its content, since another NumPy may draw other rows from a seed."""
    digest, document = hashlib.sha256(), example.document
    for array in (document.kind, document.target, document.argument, example.choices):
        digest.update(np.ascontiguousarray(array, "<i2").tobytes())
    return digest.hexdigest()[:12]


def warn_unfamiliar(scorer: Scorer, documents: Iterable[Document], warned: set[str]) -> None:
    """Warn of new variables, and of new tokens, unless that kind is in `warned` already."""
    found = set().union(*map(scorer.unfamiliar, documents))
    for kind in sorted({kind for kind, _ in found} - warned):
        warned.add(kind)
        names = sorted(repr(name) for its_kind, name in found if its_kind == kind)
        listed = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
        warn(
            f"the input holds {kind} that training never showed: {listed}. "
            "A low score may be due to that, and not to state tracking."
        )
