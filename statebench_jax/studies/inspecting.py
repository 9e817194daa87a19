"""A look inside a run: its gates token by token, and where along a program it goes wrong."""

import base64
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int

from statebench_jax.cluster import sharding
from statebench_jax.config.selection import choose_rows, refuse_beside
from statebench_jax.config.validation import bounded
from statebench_jax.errors import StateBenchError
from statebench_jax.models.stack import shown_by_layer, shown_choices
from statebench_jax.results.folder import to_csv
from statebench_jax.results.plots import to_png
from statebench_jax.runs.loading import load
from statebench_jax.runs.run import Run
from statebench_jax.scoring.programs import warn_unfamiliar
from statebench_jax.scoring.questions import Question
from statebench_jax.scoring.streaming import Streamer
from statebench_jax.storage import paths
from statebench_jax.storage.paths import Folder
from statebench_jax.storage.text_files import read_small
from statebench_jax.studies.inspection_plots import (
    Choices,
    Gates,
    Keys,
    Probe,
    draw_choices,
    draw_gates,
    draw_keys,
    draw_probes,
)
from statebench_jax.tasks import TMP, Document, Kind, Program, compose, draw_example
from statebench_jax.tasks.examples import answer_to

_WINDOW = 96  # tokens whose gates are shown
_DENSE = 32  # places that are probed one after another, before the gaps grow
_GROWTH = 1.25


class _Window(NamedTuple):
    """Some tokens of a program, and what the layers showed at them, in their first row."""

    start: int
    words: list[str]
    variables: Mapping[str, Any]


@dataclasses.dataclass(frozen=True, repr=False)
class Inspection:
    gates: Gates | None  # None if no mixer shows any
    probes: list[Probe]
    files: list[epath.Path]
    choices: Choices | None = None  # None if no mixer shows any

    @property
    def first_wrong(self) -> Probe | None:
        return next((probe for probe in self.probes if probe.wrong), None)

    def __repr__(self) -> str:
        if probe := self.first_wrong:
            wrong = [f"{n} is {probe.expected[n]}, not {probe.values[n]}" for n in probe.wrong]
            lines = [
                f"The answer is first wrong after statement {probe.statements:,}, '{probe.last}': "
                f"{'; '.join(wrong)}."
            ]
        else:
            places, last = len(self.probes), self.probes[-1].statements
            lines = [f"The answer is right at all {places} places asked, to statement {last:,}."]
        if self.gates is None and self.choices is None:
            lines.append("No layer has gates to show.")
        return "\n".join([*lines, *map(os.fspath, self.files)])

    def _repr_html_(self) -> str:
        images = (
            base64.b64encode(p.read_bytes()).decode() for p in self.files if p.suffix == ".png"
        )
        return "".join(f'<img width="900" src="data:image/png;base64,{image}">' for image in images)


def inspect(
    run: Run | Folder,
    program: str | os.PathLike[str] | None = None,
    *,
    length: int | None = None,
    index: int | None = None,
    level: str | None = None,
    at: int = 0,
    out: Folder | None = None,
) -> Inspection:
    """Plot what a run does with a program: its text, a file, or else a test row of `length`.

    The gates and choices are those of the tokens that follow the first `at` statements.
    """
    run = run if isinstance(run, Run) else load(run)
    document = _document(run, program, {"length": length, "index": index, "level": level})
    window = _watch(run, document, bounded("at", at, int, 0, len(document.program) - 1))
    gates, choices = _gates(window), _choices(window)
    probes = _probe(run, document)
    folder = paths.folder_path(run.workdir) / "inspect" if out is None else paths.folder_path(out)
    paths.make_folder(folder)
    title = f"{run.settings.name}, rounded" if run.model.config.rounding else run.settings.name
    made = {"answers.png": to_png(draw_probes(probes, title))}
    if gates:
        made["gates.png"] = to_png(draw_gates(gates, title))
        made["gates.csv"] = to_csv(gates.records()).encode()
    if gates and gates.keys:
        made["keys.png"] = to_png(draw_keys(gates, title))
    if choices:
        made["choices.png"] = to_png(draw_choices(choices, title))
        made["choices.csv"] = to_csv(choices.records()).encode()
    for name, data in made.items():
        paths.write_whole(folder / name, data)
    return Inspection(gates, probes, [folder / name for name in made], choices)


def _document(run: Run, program: str | os.PathLike[str] | None, row: dict[str, Any]) -> Document:
    if program is not None:
        refuse_beside("a program", row, list(row))
        text = os.fspath(program)
        is_file = os.path.isfile(text) or (len(text.split()) == 1 and "." in text[:-1])
        return run.document(read_small(text) if is_file else text)
    length = 1024 if row["length"] is None else row["length"]
    cells, seed = choose_rows(run.settings, {"lengths": length, "level": row["level"], "filler": 0})
    if len({cell.assignments for cell in cells}) != 1:
        raise StateBenchError(f"the length is '{length}', but must be one number.")
    index = bounded("index", row["index"] or 0, int, 0, None)
    return draw_example(next(iter(cells)), seed, index).document


def _cut(document: Document, statements: int) -> Document:
    program = document.program[:statements]
    queried = document.queried[np.isin(document.queried, program.target)]
    queried = queried if len(queried) else program.registers[:1]
    return compose(program, queried, answer_to(program, queried, document.format), document.format)


def _places(program: Program) -> Int[np.ndarray, " N"]:
    """Numbers of statements after which to ask: not within the opening, nor within a swap."""
    saves = (program.kind == Kind.COPY) & (program.target == TMP)
    overwrites = np.roll(saves, 1) & (program.target == np.roll(program.argument, 1))
    allowed = ~saves & ~overwrites & (np.arange(len(program)) >= program.opening - 1)
    allowed[-1] = True
    return np.flatnonzero(allowed) + 1


def _probe(run: Run, document: Document) -> list[Probe]:
    """Ask at growing gaps, and then at every place in the gap before the first wrong answer."""
    scorer, places = run.scorer(), _places(document.program)
    warn_unfamiliar(scorer, [document], set())
    probes: dict[int, Probe] = {}

    def ask(wanted: Iterable[int]) -> None:
        new, size = sorted(set(wanted) - probes.keys()), run.settings.eval.batch_size
        for batch in (new[start : start + size] for start in range(0, len(new), size)):
            cuts = [_cut(document, places[at]) for at in batch]
            replies = scorer.reply(list(map(Question.without_choices, cuts)))
            for at, cut, reply in zip(batch, cuts, replies, strict=True):
                n, expected = int(places[at]), cut.named_answer()
                last = cut.format.line(*cut.lines[:, n - 1].tolist())
                probes[at] = Probe(
                    n, last, expected, dict(zip(expected, reply.values, strict=True))
                )

    growing = (_DENSE * _GROWTH ** np.arange(100)).astype(int)
    ask(int(min(at, len(places) - 1)) for at in (*range(_DENSE), *growing))
    while wrong := [at for at in probes if probes[at].wrong]:
        before = max((at for at in probes if at < min(wrong)), default=-1)
        if min(wrong) - before == 1:
            break
        ask(np.linspace(before + 1, min(wrong), _DENSE).astype(int).tolist())
    return [probes[at] for at in sorted(probes)]


def _watch(run: Run, document: Document, at: int) -> _Window:
    tokens, start = run.encoder.encode(document).tokens, 0
    if at:
        before = run.encoder.encode(_cut(document, at))
        length = min(before.prefix_length, len(tokens))  # which may take in a closing question
        start = int(np.argmin(np.append(before.tokens[:length] == tokens[:length], False)))
    window = tokens[start : start + _WINDOW]
    streamer = Streamer(run.model, run.params, run.mesh, run.settings.eval.segment)
    rows, width = sharding.shards(run.mesh, "batch"), streamer.width(_WINDOW)
    state = streamer.read([tokens[:start]], rows, streamer.capacity(start, width))
    inputs, ids = streamer.pad([window], rows, width)
    with sharding.using(run.mesh):
        apply = jax.jit(functools.partial(run.model.apply, mutable="intermediates"))
        _, variables = apply({"params": run.params}, inputs, state, ids)
    words = [run.encoder.tokenizer.decode([int(token)]) for token in window]
    return _Window(start, words, variables)


def _choices(window: _Window) -> Choices | None:
    by_layer = []
    for index, choice in shown_choices(window.variables):
        shares = np.asarray(choice.shares[0, : len(window.words)], float)
        by_layer.append((index, dataclasses.replace(choice, shares=shares)))  # type: ignore[arg-type]
    return Choices(window.start, window.words, by_layer) if by_layer else None


def _gates(window: _Window) -> Gates | None:
    def by_head(x: Float[Array, "B T H ..."]) -> Float[np.ndarray, "H T ..."]:
        return np.asarray(x[0, : len(window.words)], float).swapaxes(0, 1)

    heads, alpha, beta, keys = [], [], [], {}
    for index, layer in enumerate(shown_by_layer(window.variables)):
        for log_decay, strength in layer.gates:
            heads += [f"layer {index}, head {head}" for head in range(strength.shape[2])]
            alpha.append(np.exp(by_head(log_decay)))
            beta.append(by_head(strength))
        for pair in layer.keys:
            for head, both in enumerate(zip(*map(by_head, pair), strict=True)):
                keys[f"layer {index}, head {head}"] = Keys(*both)
    if not heads:
        return None
    return Gates(window.start, window.words, heads, np.vstack(alpha), np.vstack(beta), keys)
