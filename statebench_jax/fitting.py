"""From a config to a trained run: check everything, then start or resume."""

import dataclasses

from ml_collections import ConfigDict

from statebench_jax import ops, sharding
from statebench_jax.config import Settings, flatten, get_config, replace
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.packing import Packer, fit_row_length
from statebench_jax.data.tokenizers import load_tokenizer, read_tokenizer
from statebench_jax.display import say
from statebench_jax.errors import StateBenchError
from statebench_jax.models.check import check_mixer
from statebench_jax.models.mixer import compute_dtype
from statebench_jax.models.plugins import build_model, resolve_layers
from statebench_jax.runs import Folder, Run, weights_from
from statebench_jax.storage import files
from statebench_jax.storage.folder import DERIVED_KEYS, RunFolder, RunRecord, with_derived
from statebench_jax.tasks import get_format
from statebench_jax.training import checkpoints
from statebench_jax.training.loop import train
from statebench_jax.training.step import Trainer, TrainState


def fit(config: ConfigDict | str, workdir: Folder | None = None) -> Run:
    """Train a model, or resume the run that is in `workdir`.

    Without `workdir`, the folder is under `runs/` and is named from the config.
    """
    values = flatten(get_config(config) if isinstance(config, str) else config)
    names, plugins = resolve_layers(values.get("model.layers", Settings().model.layers))
    settings = replace(Settings(), {**values, "model.layers": names})
    mesh = sharding.make_mesh(settings.mesh)
    sharding.check_batch(settings, mesh)

    # All that can be refused is refused before the folder is touched.
    derived = tuple(key for key in DERIVED_KEYS if not flatten(settings)[key])
    wanted = RunRecord(settings, {name: p.record() for name, p in plugins.items()}, derived)
    folder = RunFolder.default(wanted) if workdir is None else RunFolder(workdir)
    stored = folder.continued_by(wanted)
    text_format = get_format(settings.task.format)
    if stored and folder.tokenizer.exists():
        encoder = Encoder(read_tokenizer(folder.tokenizer), text_format)
    else:
        encoder = Encoder(load_tokenizer(settings.data.tokenizer, text_format), text_format)
    settings = _derive(with_derived(settings, stored) if stored else settings, encoder)
    for name, plugin in plugins.items():
        check_mixer(plugin.mixer, settings.model, name)
        say(f"mixer       {name} is causal, streams, and respects padding and documents")
    trainer = Trainer(settings, build_model(settings.model, plugins), mesh)
    packer = Packer(settings, encoder)

    with files.locked(folder.path):
        stored = folder.continued_by(wanted)  # again: another job may have been here meanwhile
        _introduce(trainer, packer, folder)
        restored = checkpoints.restore(folder.checkpoints, trainer.abstract_state.items())
        folder.write(_updated(stored, wanted, settings, restored.step if restored else 0))
        if not folder.tokenizer.exists():
            files.write_whole(folder.tokenizer, encoder.tokenizer.to_json())
        state = TrainState.from_items(restored.items) if restored else trainer.init()
        if restored and restored.step >= settings.train.steps:
            say(f"Training is finished already, at step {restored.step}.")
        else:
            if restored:
                say(f"Resuming from step {restored.step}.")
            state = train(trainer, packer, folder, state)
    weights = weights_from(state.items()["weights"], int(state.step))
    return Run(folder.path, settings, trainer.model, weights, encoder, mesh)


def _derive(settings: Settings, encoder: Encoder) -> Settings:
    """Fill in the row length and the vocabulary's size, which follow from the tokenizer."""
    needed, given = encoder.tokenizer.size, settings.model.vocab_size
    if 0 < given < needed:
        raise StateBenchError(
            f"model.vocab_size is {given}, but the tokenizer has {needed} tokens. "
            "Use --config.model.vocab_size=0 to fit it."
        )
    vocabulary = given or -(-needed // 128) * 128
    return replace(
        settings,
        {"model.vocab_size": vocabulary, "data.row_length": fit_row_length(settings, encoder)},
    )


def _updated(
    stored: RunRecord | None, wanted: RunRecord, settings: Settings, step: int
) -> RunRecord:
    if stored is None:
        return dataclasses.replace(wanted, settings=settings)
    before, after = stored.settings.train.steps, settings.train.steps
    extensions = stored.extensions
    if after > before:
        say(f"Extending the run from {before} to {after} steps, on the schedule of the new total.")
        extensions += ({"from_steps": before, "to_steps": after, "at_step": step},)
    return RunRecord(settings, wanted.plugins, stored.derived, extensions)


def _introduce(trainer: Trainer, packer: Packer, folder: RunFolder) -> None:
    settings, mesh = trainer.settings, trainer.mesh
    task, model = settings.task, settings.model
    axes = ", ".join(f"{axis}={mesh.shape[axis]}" for axis in sharding.TABLE["batch"])
    method = ops.resolve_method(model.delta_method)
    steps = settings.train.steps
    short = min(steps, task.short_steps) if task.longest(0) < task.max_assignments else 0
    stages = [
        f"{count:,} of {settings.train.batch_size} × {packer.row_length(first):,} tokens, "
        f"up to {task.longest(first)} assignments"
        for first, count in ((0, short), (short, steps - short))
        if count
    ]
    lines = {
        "devices": f"{sharding.describe_devices(list(mesh.devices.flat))} ({axes}), "
        f"{compute_dtype(model).name}",
        "model": f"{settings.name} ({', '.join(model.layers)}), "
        f"{trainer.model.count_params():,} parameters",
        "delta rule": method if "gdn" in model.layers else f"{method} (no gdn layer here)",
        "task": f"{task.level}, {task.variables} variables",
        "steps": "; then ".join(stages) or "none",
        "run folder": str(folder.path),
    }
    for label, text in lines.items():
        say(f"{label:<11} {text}")
