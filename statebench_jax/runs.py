"""A trained run: loading it, evaluating it, and asking it about a program."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from statebench_jax import compile_cache, hosts, sharding
from statebench_jax.config import FIELDS, Settings, coerce, replace
from statebench_jax.config.schema import ARITHMETIC_KEYS
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.packing import task_cell
from statebench_jax.data.tokenizers import read_tokenizer
from statebench_jax.errors import StateBenchError
from statebench_jax.models.plugins import build_model, restore_plugin
from statebench_jax.models.stack import Params, Stack
from statebench_jax.scoring.loop import Results, score_cells, warn_unfamiliar
from statebench_jax.scoring.scorer import ModelScorer, Question, Weights
from statebench_jax.storage import files, paths
from statebench_jax.storage.folder import RunFolder, source_difference
from statebench_jax.storage.metrics import read_metrics
from statebench_jax.tasks import compose, final_state, get_format
from statebench_jax.training import checkpoints
from statebench_jax.training.step import Trainer

Folder = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, repr=False)
class Prediction:
    """A model's answer beside the interpreter's, by register."""

    values: dict[str, int | str]  # text, where the model wrote something that is not a value
    expected: dict[str, int]

    @property
    def correct(self) -> bool:
        return self.values == self.expected

    def __str__(self) -> str:
        return " ".join(f"{name} ?= {value};" for name, value in self.values.items())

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

    def predict(self, program: str) -> Prediction:
        """The model's final value for each register that the program sets."""
        parsed = self.encoder.format.parse(program)
        document = compose(parsed, final_state(parsed))
        scorer = self.scorer()
        warn_unfamiliar(scorer, [document], set())
        (reply,) = scorer.reply([Question(document, np.zeros((0, document.answers), int))])
        names = [self.encoder.format.registers[register] for register in document.queried]
        values = [int(text) if text.isdecimal() else text for text in reply.values]
        return Prediction(
            dict(zip(names, values, strict=True)),
            dict(zip(names, document.answer.tolist(), strict=True)),
        )

    def __repr__(self) -> str:
        settings = self.settings
        return f"<Run {settings.name}, {settings.task.level}, step {self.step}, in {self.workdir}>"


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
    wanted = Trainer(settings, model, mesh).abstract_state.items()["weights"]
    restored = checkpoints.restore(folder.checkpoints, {"weights": wanted})
    if restored is None:
        raise StateBenchError(f"{folder.path} has no checkpoint yet. Train it first.")
    encoder = Encoder(read_tokenizer(folder.tokenizer), get_format(settings.task.format))
    weights = weights_from(restored.items["weights"], restored.step)
    return Run(folder.path, settings, model, weights, encoder, mesh)


def evaluate(
    run: Run | Folder,
    *,
    lengths: Iterable[int] | int | str | None = None,
    count: int | None = None,
    level: str | None = None,
    suite: str | None = None,
    format: str | None = None,
    variables: int | None = None,
    filler: float | None = None,
    seed: int | None = None,
    out: Folder | None = None,
) -> Results:
    """Score a run, or the run in a folder. What is left out follows the run's own config.

    `count` is the number of programs at every length. The files go to `out`, by default the
    run's folder, and rows that are scored there already are not scored again.
    """
    given = {
        "lengths": ("eval.lengths", lengths),
        "count": ("eval.count", count),
        "level": ("task.level", level),
        "suite": ("task.suite", suite),
        "format": ("task.format", format),
        "variables": ("task.variables", variables),
        "filler": ("eval.filler", filler),
        "seed": ("eval.seed", seed),
    }
    changes = {
        key: coerce(key, value, name) for name, (key, value) in given.items() if value is not None
    }
    if count is not None:
        changes["eval.long_count"] = changes["eval.count"]
    run = run if isinstance(run, Run) else load(run)
    settings = replace(run.settings, changes)
    config, task = settings.eval, settings.task
    if not config.lengths:
        raise StateBenchError("there are no lengths to evaluate. Give some, as in --lengths=8,64")
    long_count = min(config.count, config.long_count)
    counts = {
        task_cell(task, config.filler, n): long_count if n > config.long_after else config.count
        for n in config.lengths
    }
    shards = sharding.shards(run.mesh, "batch")
    return score_cells(
        run.scorer(),
        counts,
        seed=config.seed,
        recheck=config.recheck,
        batch_size=-(-config.batch_size // shards) * shards,
        out=paths.folder_path(run.workdir if out is None else out),
        title=f"{settings.name}, after {run.step:,} steps on {run.settings.task.level}",
        trained=(task.min_assignments, task.longest(run.step - 1)) if run.step else None,
    )
