"""Scoring a trained run."""

from collections.abc import Iterable, Mapping
from typing import Any

from statebench_jax.cluster import hosts, sharding
from statebench_jax.config import Settings
from statebench_jax.config.run_folder import RunFolder
from statebench_jax.config.selection import (
    OPTIONS,
    refuse_beside,
    task_formats,
    task_label,
)
from statebench_jax.data.encoding import Encoder
from statebench_jax.data.tokenizers import CompactTokenizer
from statebench_jax.results.conditions import Who
from statebench_jax.results.evaluations import Results
from statebench_jax.results.recipes import who_of_run, who_of_settings
from statebench_jax.rows import sources
from statebench_jax.rows.fields import known_formats
from statebench_jax.runs import memory
from statebench_jax.runs.loading import load
from statebench_jax.runs.run import Run
from statebench_jax.scoring.programs import score_cells
from statebench_jax.storage import paths
from statebench_jax.storage.paths import Folder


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
    source = source_for(settings, run.encoder, options, preset, rows)
    memory.check_scoring(run, {cell: len(indices) for cell, indices in source.indices.items()})
    shards = sharding.shards(run.mesh, "batch")
    scorer, workdir = run.scorer(), paths.folder_path(run.workdir)
    folder = workdir if out is None else paths.folder_path(out)
    return score_cells(
        scorer,
        source,
        recheck=config.recheck,
        batch_size=-(-config.batch_size // shards) * shards,
        out=folder,
        title=f"{settings.name}, after {run.step:,} steps on {task_label(task)}",
        trained=(task.min_assignments, task.longest(run.step - 1)) if run.step else None,
        who=hosts.on_leader(lambda: _who(run, scorer.weights)),
        describe_run=paths.absolute(folder) != paths.absolute(workdir),
        workdir=workdir,
    )


def source_for(
    settings: Settings,
    encoder: Encoder,
    options: Mapping[str, Any],
    preset: str | None,
    rows: Folder | None,
) -> sources.Source:
    """The rows that an evaluation asks for, once it is known that `encoder` can spell them."""
    compact = isinstance(encoder.tokenizer, CompactTokenizer)
    if rows is None:
        source = sources.chosen(settings, options, preset)
    else:
        others = [name for name in ("preset", *options) if name not in ("format", "monoid")]
        refuse_beside("a file of rows", {**options, "preset": preset}, others)
        formats = known_formats(options["format"], options["monoid"], task_formats(settings.task))
        source = sources.from_rows(rows, formats, reword=compact)
    for text_format in {cell.format for cell in source.indices if not compact}:
        encoder.speller(text_format).check_distinguishes()
    return source


def _who(run: Run, weights: str) -> Who:
    """The recipe is the config that trained the run, and not what was overridden to score it."""
    folder = RunFolder(run.workdir)
    if paths.exists(folder.config):
        return who_of_run(folder.read(), weights, run.step)
    return who_of_settings(run.settings, weights, run.step, {})
