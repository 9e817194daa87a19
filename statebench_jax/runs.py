"""A trained run: loading it, evaluating it, and asking it about a program."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from statebench_jax import compile_cache, hosts, sharding
from statebench_jax.config import FIELDS, Settings, replace
from statebench_jax.config.schema import ARITHMETIC_KEYS
from statebench_jax.config.selection import (
    OPTIONS,
    choose_rows,
    refuse_beside,
    task_formats,
    task_label,
)
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.tokenizers import CompactTokenizer, read_tokenizer
from statebench_jax.errors import StateBenchError
from statebench_jax.models.plugins import build_model, restore_plugin
from statebench_jax.models.rounding import check_rounding
from statebench_jax.models.stack import Params, Stack
from statebench_jax.rows import sources
from statebench_jax.rows.fields import known_formats
from statebench_jax.scoring.loop import Results, score_cells, warn_unfamiliar
from statebench_jax.scoring.questions import Question
from statebench_jax.scoring.scorer import ModelScorer, Weights
from statebench_jax.storage import files, paths
from statebench_jax.storage.folder import RunFolder, source_difference
from statebench_jax.storage.metrics import read_metrics
from statebench_jax.storage.paths import Folder
from statebench_jax.tasks import Document, Format, Kind, compose, parse_prefix
from statebench_jax.tasks.examples import answer_to
from statebench_jax.tasks.parsing import recognise
from statebench_jax.training import checkpoints
from statebench_jax.training.step import Trainer


@dataclasses.dataclass(frozen=True, repr=False)
class Prediction:
    """A model's answer beside the interpreter's, by register. Numbers come as integers."""

    values: dict[str, int | str]
    expected: dict[str, int | str]
    format: Format

    @property
    def correct(self) -> bool:
        return self.values == self.expected

    def __str__(self) -> str:
        pattern = self.format.patterns[Kind.ASSERTION]
        return " ".join(pattern.format(T=name, V=value) for name, value in self.values.items())

    def __repr__(self) -> str:
        wrong = [f"{k} is {v}" for k, v in self.expected.items() if self.values[k] != v]
        return f"{self}  ({'wrong: ' + ', '.join(wrong) if wrong else 'right'})"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A model with its weights, as `fit` and `load` return it."""

    workdir: os.PathLike[str]
    settings: Settings
    model: Stack
    weights: Weights
    encoder: Encoder
    mesh: Mesh

    @property
    def params(self) -> Params:
        return self.weights.params

    @property
    def step(self) -> int:
        return self.weights.step

    @property
    def metrics(self) -> list[files.Record]:
        """The lines of `metrics.jsonl`."""
        return read_metrics(paths.folder_path(self.workdir))

    def scorer(self) -> ModelScorer:
        return ModelScorer(self.settings, self.model, self.weights, self.encoder, self.mesh)

    def document(self, program: str) -> Document:
        """A program in one of the run's formats, with the answer that the run would be asked."""
        formats, task = task_formats(self.settings.task), self.settings.task
        parsed, words, _ = parse_prefix(
            recognise(formats, program) or formats[0], program, closed=True
        )
        asks_scratch = task.suite == "published" or not len(parsed.variables)
        queried = parsed.registers if asks_scratch else parsed.variables
        return compose(parsed, queried, answer_to(parsed, queried, words), words)

    def predict(self, program: str) -> Prediction:
        """The model's final value for each register that a program in one of its formats sets."""
        document, scorer = self.document(program), self.scorer()
        words, queried = document.format, document.queried
        warn_unfamiliar(scorer, [document], set())
        (reply,) = scorer.reply([Question.without_choices(document)])

        def by_name(texts: Iterable[str]) -> dict[str, int | str]:
            values = (int(text) if text.isdecimal() else text for text in texts)
            return dict(zip((words.registers[r] for r in queried), values, strict=True))

        return Prediction(
            by_name(reply.values), by_name(words.values[v] for v in document.answer), words
        )

    def __repr__(self) -> str:
        name, task = self.settings.name, task_label(self.settings.task)
        return f"<Run {name}, {task}, step {self.step}, in {self.workdir}>"


def weights_from(item: Mapping[str, Any], step: int) -> Weights:
    return Weights(item["params"], np.asarray(item["seen"]), step, checkpoints.checksum(item))


def load(workdir: Folder, overrides: Mapping[str, Any] | None = None) -> Run:
    """The newest whole checkpoint of a run folder, on the devices here. Nothing is written.

    `overrides` may change, by dotted key, the settings that do not affect the weights.
    """
    folder = RunFolder(workdir)
    record = hosts.on_leader(folder.read)
    # The mesh and the kernel that it trained with say nothing about this machine.
    here = {"model.attention_kernel": "auto", "compile_cache": "auto", **(overrides or {})}
    if record.settings.model.delta_method == "tokamax":
        here.setdefault("model.delta_method", "auto")
    settings = replace(dataclasses.replace(record.settings, mesh=Settings().mesh), here)
    for key in overrides or {}:
        if not FIELDS[key].metadata.get("free") and key not in ARITHMETIC_KEYS:
            raise StateBenchError(f"{key} was fixed when this run was trained, and cannot change.")

    plugins = {name: restore_plugin(name, stored) for name, stored in record.plugins.items()}
    for name, plugin in plugins.items():
        if lines := source_difference(name, record.plugins[name], plugin.record()):
            raise StateBenchError("\n".join([f"{folder.path} has another mixer {name}:", *lines]))
    mesh = sharding.make_mesh(settings.mesh)
    compile_cache.enable(settings.compile_cache)
    model = build_model(settings.model, plugins)
    check_rounding(model)
    wanted = Trainer(settings, model, mesh).abstract_state.items()["weights"]
    restored = checkpoints.restore(folder.checkpoints, {"weights": wanted})
    if restored is None:
        raise StateBenchError(f"{folder.path} has no checkpoint yet. Train it first.")
    encoder = Encoder(read_tokenizer(folder.tokenizer))
    weights = weights_from(restored.items["weights"], restored.step)
    return Run(folder.path, settings, model, weights, encoder, mesh)


def evaluate(
    run: Run | Folder,
    *,
    lengths: Iterable[int] | int | str | None = None,
    count: int | None = None,
    level: Iterable[str] | str | None = None,
    suite: str | None = None,
    format: Iterable[str] | Folder | None = None,
    variables: Iterable[int] | int | None = None,
    growth: int | None = None,
    monoid: Folder | None = None,
    filler: Iterable[float] | float | None = None,
    filler_kind: Iterable[str] | str | None = None,
    seed: int | None = None,
    preset: str | None = None,
    rows: Folder | None = None,
    out: Folder | None = None,
) -> Results:
    """Score a run, or the run in a folder. What is left out follows the run's own config.

    `count` is the number of programs at every length. `rows` scores a file, a folder or a hub
    name in place of generated programs. The files go to `out`, by default the run's folder, and
    rows that are scored there already are not scored again.
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS}
    run = run if isinstance(run, Run) else load(run)
    settings, config, task = run.settings, run.settings.eval, run.settings.task
    compact = isinstance(run.encoder.tokenizer, CompactTokenizer)
    if rows is None:
        source = sources.generated(*choose_rows(settings, options, preset))
    else:
        others = [name for name in ("preset", *options) if name not in ("format", "monoid")]
        refuse_beside("a file of rows", {**options, "preset": preset}, others)
        formats = known_formats(format, monoid, task_formats(task))
        source = sources.from_rows(rows, formats, reword=compact)
    for text_format in {cell.format for cell in source.indices if not compact}:
        run.encoder.speller(text_format).check_distinguishes()
    shards = sharding.shards(run.mesh, "batch")
    return score_cells(
        run.scorer(),
        source,
        recheck=config.recheck,
        batch_size=-(-config.batch_size // shards) * shards,
        out=paths.folder_path(run.workdir if out is None else out),
        title=f"{settings.name}, after {run.step:,} steps on {task_label(task)}",
        trained=(task.min_assignments, task.longest(run.step - 1)) if run.step else None,
    )
