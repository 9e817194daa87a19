"""Scoring other people's models on programs, through the loop that scores our own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from statebench_jax.config import Settings, replace
from statebench_jax.config.selection import OPTIONS, choose_rows, refuse_beside
from statebench_jax.display import say
from statebench_jax.errors import StateBenchError, warn
from statebench_jax.llm.documents import score_documents
from statebench_jax.llm.loading import specs_of
from statebench_jax.llm.options import NOTES, TOOL
from statebench_jax.llm.program_jobs import Job
from statebench_jax.llm.sessions import DOCUMENTS, Session
from statebench_jax.llm.token_lengths import ESTIMATE, rows_of_length, token_targets
from statebench_jax.results.conditions import PROGRAMS
from statebench_jax.results.evaluations import Evaluation
from statebench_jax.rows import sources
from statebench_jax.rows.documents import holds_documents, read_cases
from statebench_jax.rows.fields import known_formats
from statebench_jax.storage.paths import Folder
from statebench_jax.tasks import LEVELS, Cell

# Ten programs a cell, as in the paper's API runs.
DEFAULT_GRID = {"task.suite": "strict", "task.variables": 6, "task.level": LEVELS}
DEFAULT_GRID |= {"eval.lengths": (8, 32, 128, 512), "eval.count": 10}


def default_settings(options: Mapping[str, Any]) -> Settings:
    """A small `strict` grid. A format with no increment leaves soluble out."""
    levels = list(LEVELS)
    if (named := options.get("format")) is not None:
        formats = known_formats(named, None, shipped=False)
        levels = [x for x in levels if x != "soluble" or any(f.has_increment for f in formats)]
    variables = 4 if str(options.get("suite")).lower() == "published" else 6
    return replace(Settings(), {**DEFAULT_GRID, "task.level": levels, "task.variables": variables})


def evaluate_models(
    models: str | Sequence[str],
    *,
    rows: Folder | None = None,
    preset: str | None = None,
    out: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    tokens: Iterable[int] | int | str | None = None,
    **options: Any,
) -> Evaluation:
    """Score `olmo:NAME_OR_DIR`, `hf:NAME_OR_DIR` or `api:PROVIDER/MODEL`, or several of them.

    It takes the options of `evaluate` that choose rows, and those of `Options`, such as
    `strategy="direct,notes"`. `rows` may hold programs, or documents with questions. `tokens`
    gives the lengths in tokens. `overrides` sets the mesh and kernels of `olmo:`. The result has
    an entry for each model under each strategy.
    """
    kinds = [spec.kind for spec in specs_of(models)]
    if not kinds:
        raise StateBenchError("no model is named. Give one, as in --model=hf:openai-community/gpt2")
    for key in overrides or {}:
        if "olmo" not in kinds or key in OPTIONS.values():
            raise StateBenchError(
                f"--config.{key} would have no effect on these models. See --help."
            )
    choosing = {name: options.pop(name, None) for name in OPTIONS}
    if rows is not None:
        documents = holds_documents(rows)
        others = [n for n in ("preset", *OPTIONS) if documents or n not in ("format", "monoid")]
        given = {**choosing, "preset": preset, "tokens": tokens}
        refuse_beside("a file of rows", given, [*others, "tokens"])
        if documents:
            return _on_documents(rows, Session(DOCUMENTS, models, out, options, overrides))
        formats = known_formats(choosing["format"], choosing["monoid"])
        source = sources.from_rows(rows, formats, reword=False)
    elif tokens is None:
        source = sources.chosen(default_settings(choosing), choosing, preset)
    else:
        refuse_beside("--tokens", choosing, ["lengths"])
        if preset is not None:
            raise StateBenchError("the preset decides the lengths. Leave it or --tokens out.")
        targets = token_targets(tokens)
        kinds_of_row = choose_rows(default_settings(choosing), {**choosing, "lengths": 1})
        session = Session(PROGRAMS, models, out, options, overrides)
        return _on_programs(session, _sources_in_tokens(session, targets, *kinds_of_row))
    session = Session(PROGRAMS, models, out, options, overrides)
    return _on_programs(session, [source] * len(session.candidates))


def _on_documents(rows: Folder, session: Session) -> Evaluation:
    for name in (NOTES, TOOL):
        if name in session.options.strategy:
            raise StateBenchError(
                f"the strategy {name} keeps the variables of a program, and {rows} holds "
                "documents. Use direct or retrieve."
            )
    return session.result(score_documents(session, read_cases(rows)))


def _on_programs(session: Session, rows: Sequence[sources.Source]) -> Evaluation:
    """`rows` has a source for each model."""
    jobs = [Job(session, *pair) for pair in zip(session.candidates, rows, strict=True)]
    for job in jobs:
        job.announce()
    if session.options.dry_run:
        return session.result([])
    return session.result([results for job in jobs for results in job.score()])


def _sources_in_tokens(
    session: Session, targets: Sequence[int], rows: Mapping[Cell, Sequence[int]], seed: int
) -> list[sources.Source]:
    """Each model's own rows, since a tokenizer decides how many assignments fit."""
    chosen = []
    for candidate in session.candidates:
        chosen.append(rows_of_length(rows, seed, targets, candidate.count_tokens))
        lengths = ", ".join(f"{n:,}" for n in sorted({cell.assignments for cell in chosen[-1]}))
        counted_by = "its own tokenizer" if candidate.count_tokens else ESTIMATE
        say(f"{candidate.name}: --tokens comes to {lengths} assignments, by {counted_by}")
    if any(cells.keys() != chosen[0].keys() for cells in chosen):
        warn(
            "these models count tokens differently, so they get different programs, on which "
            "they cannot be compared in pairs. Give --lengths to compare them."
        )
    return [sources.generated(cells, seed) for cells in chosen]
