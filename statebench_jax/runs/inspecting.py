"""A look inside a run along one row: what its mixers show, their states, and where it errs."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Int

from statebench_jax.config.task import task_formats
from statebench_jax.config.validation import bounded
from statebench_jax.display import element, image, joined, one_line
from statebench_jax.display.plots import to_png
from statebench_jax.errors import StateBenchError
from statebench_jax.rows.selection import choose_rows, refuse_beside
from statebench_jax.runs.inspection_drift import Drift, record_drift
from statebench_jax.runs.inspection_files import Files
from statebench_jax.runs.inspection_plots import draw_probes
from statebench_jax.runs.inspection_probes import Probe, probe_row
from statebench_jax.runs.inspection_records import StateNorm, record_norms, record_window
from statebench_jax.runs.loading import load
from statebench_jax.runs.run import Run
from statebench_jax.scoring.prefixes import truncated
from statebench_jax.storage import paths
from statebench_jax.storage.paths import Folder
from statebench_jax.storage.text_files import read_small
from statebench_jax.tasks import Document, compose, draw_example, parse_prefix
from statebench_jax.tasks.languages import UNASKED
from statebench_jax.tasks.program import PRODUCT


@dataclasses.dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found.

    Attributes:
      start: How many tokens come before `tokens`.
      shown: The arrays that the mixers showed at `tokens`, by layer and name.
      notes: The verdict on the answers, and whatever could not be plotted.
    """

    start: int
    tokens: list[str]
    shown: dict[tuple[int, str], np.ndarray]
    norms: list[StateNorm]
    drifts: list[Drift]
    probes: list[Probe]
    notes: list[str]
    files: list[epath.Path]

    @property
    def first_wrong(self) -> Probe | None:
        return next((probe for probe in self.probes if probe.wrong), None)

    def __repr__(self) -> str:
        return "\n".join(map(one_line, [*self.notes, *map(os.fspath, self.files)]))

    def _repr_html_(self) -> str:
        plots = [path for path in self.files if path.suffix == ".png"]
        notes = [element("p", note) for note in self.notes]
        return joined(*notes, *(image(paths.read(path), path.name, 900) for path in plots))


@jax.enable_x64(False)
def inspect(
    run: Run | Folder,
    program: str | os.PathLike[str] | None = None,
    *,
    length: int | None = None,
    index: int | None = None,
    level: str | None = None,
    at: int = 0,
    out: Folder | None = None,
    trust_code: bool = False,
) -> Inspection:
    """Plot what a run does with a program or word: its text, a file, or a test row of `length`.

    What the mixers show is recorded at the tokens that follow the first `at` statements or symbols.
    """
    run = run if isinstance(run, Run) else load(run, trust_code=trust_code)
    document = _choose_document(run, program, {"length": length, "index": index, "level": level})
    tokens = _tokens(run, document)
    at = bounded("at", at, int, 0, len(document.program) - 1)
    window = record_window(run, tokens, _tokens_before(run, document, tokens, at))
    norms, probes = record_norms(run, tokens, window.start), probe_row(run, document)

    title = f"{run.settings.name}, rounded" if run.model.config.rounding else run.settings.name
    unit = "symbol" if document.format.language else "statement"
    files = Files(window, title)
    if probes:
        heading = f"The answer so far ({title})"
        files.contents["answers.png"] = to_png(draw_probes(probes, unit, heading))
    files.add_norms(norms, run.model.config.layers)
    drifts = record_drift(run, document)
    files.add_drift(drifts, run.model.config.layers)
    files.add_shown()

    folder = paths.folder_path(run.workdir) / "inspect" if out is None else paths.folder_path(out)
    paths.make_folder(folder)
    for name, data in files.contents.items():
        paths.write_whole(folder / name, data)
    for name in {"answers.png", "drift.png", "drift.csv"} - files.contents.keys():
        if paths.exists(folder / name):  # it is of another row
            paths.remove(folder / name)
    notes = [_verdict(probes, unit)]
    if unseen := probes and run.scorer().unseen(truncated(document, probes[-1].statements)):
        notes.append(f"Training never showed {', '.join(map(repr, unseen))}.")
    shown = {(array.layer, array.name): array.values for array in window.arrays}
    written = [folder / name for name in files.contents]
    notes += files.notes
    return Inspection(window.start, window.tokens, shown, norms, drifts, probes, notes, written)


def _choose_document(
    run: Run, program: str | os.PathLike[str] | None, row: dict[str, Any]
) -> Document:
    has_words = run.settings.task.has_words
    if program is not None:
        refuse_beside("a word" if has_words else "a program", row, list(row))
        text = os.fspath(program)
        if os.path.isfile(text) or (len(text.split()) == 1 and "." in text[:-1]):
            text = read_small(text)
        return _typed_word(run, text) if has_words else run.document(text)
    if has_words:
        refuse_beside("the run's language", row, ["level"])
    length = 1024 if row["length"] is None else row["length"]
    cells, seed = choose_rows(run.settings, {"lengths": length, "level": row["level"], "filler": 0})
    if len({cell.assignments for cell in cells}) != 1:
        raise StateBenchError(f"the length is '{length}', but must be one number.")
    index = bounded("index", row["index"] or 0, int, 0, None)
    return draw_example(next(iter(cells)), seed, index).document


def _typed_word(run: Run, text: str) -> Document:
    """Unlike `Run.document`, it takes a word whose last label is unknown, and gives it any."""
    word, words, _ = parse_prefix(task_formats(run.settings.task)[0], text)
    assert words.language
    labels = words.language.run(word.argument)
    return compose(word, np.array([PRODUCT]), np.maximum(labels[-1:], 0), words, labels)


def _tokens(run: Run, document: Document) -> Int[np.ndarray, " T"]:
    """With the answer, if that is known."""
    tokens, _, prefix_length = run.encoder.encode(document)
    is_unknown = document.labels is not None and document.labels[-1] == UNASKED
    return tokens[:prefix_length] if is_unknown else tokens


def _tokens_before(run: Run, document: Document, tokens: Int[np.ndarray, " T"], at: int) -> int:
    """How many tokens the first `at` statements take, with the instruction."""
    if not at:
        return 0
    opening = compose(document.program[:at], document.queried, document.answer, document.format)
    before, _, length = run.encoder.encode(opening)
    length = min(length, len(tokens))  # it may take in a closing question
    return int(np.argmin(np.append(before[:length] == tokens[:length], False)))


def _verdict(probes: list[Probe], unit: str) -> str:
    if not probes:
        return "No answer was checked, because the language cannot work out this word's labels."
    for probe in probes:
        if wrong := [f"{n} is {probe.expected[n]}, not {probe.values[n]}" for n in probe.wrong]:
            place = f"{unit} {probe.statements:,}, '{probe.last}'"
            return f"The answer is first wrong after {place}: {'; '.join(wrong)}."
    last = probes[-1].statements
    return f"The answer is right at all {len(probes)} places asked, to {unit} {last:,}."
