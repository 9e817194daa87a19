"""From settings to the programs that they ask for, in training and in tests."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from statebench_jax.config.schema import Settings, Task, several
from statebench_jax.config.validation import coerce, replace
from statebench_jax.errors import StateBenchError, unknown
from statebench_jax.storage.text_files import read_small
from statebench_jax.tasks import FORMATS, Cell, Format, cells, get_format, get_monoid
from statebench_jax.tasks.frozen import FROZEN_SETS, FrozenSet
from statebench_jax.tasks.monoids import is_named

PRESETS = ("test", *FROZEN_SETS)
# The options that `generate` and `evaluate` share, and the key that each stands for.
OPTIONS = {
    "level": "task.level",
    "suite": "task.suite",
    "format": "task.format",
    "variables": "task.variables",
    "growth": "task.growth",
    "monoid": "task.monoid",
    "lengths": "eval.lengths",
    "count": "eval.count",
    "filler": "eval.filler",
    "filler_kind": "eval.filler_kind",
    "seed": "eval.seed",
}
_OF_PROGRAMS = ("level", "suite", "format", "variables", "growth")
_CELL_FIELDS = {"task.level": "level", "task.variables": "variables", "eval.lengths": "assignments"}
_OF_A_PRESET = ("lengths", "count", "filler", "filler_kind", "monoid")


def stored_files(task: Task) -> dict[str, str]:
    return dict(entry.split("\n", 1) for entry in task.files)


def with_task_files(settings: Settings, known: Mapping[str, str] | None = None) -> Settings:
    """Copy in the format files and tables that the task names, so that a run outlives them."""
    task, known = settings.task, known or {}
    if task.monoid:
        get_monoid(task.monoid, known.get(task.monoid))  # which explains a mistyped name
        paths = [] if is_named(task.monoid) else [task.monoid]
    else:
        paths = [name for name in several(task.format) if name not in FORMATS]
    files = tuple(f"{path}\n{known.get(path) or read_small(path)}" for path in paths)
    return dataclasses.replace(settings, task=dataclasses.replace(task, files=files))


def task_kinds(task: Task) -> list[Cell]:
    """The kinds of program in the task's mix, with no length or filler yet."""
    files = stored_files(task)
    if task.monoid:
        if task.growth or task.curriculum_steps:
            raise StateBenchError("a word problem has no growth, and no sensitivity to order by.")
        return [cells.word_cell(get_monoid(task.monoid, files.get(task.monoid)))]
    formats = [get_format(name, files.get(name)) for name in several(task.format)]
    return cells.mix(several(task.level), task.suite, formats, several(task.variables), task.growth)


def task_formats(task: Task) -> list[Format]:
    return list(dict.fromkeys(kind.format for kind in task_kinds(task)))


def task_label(task: Task) -> str:
    """Its levels, or its monoid."""
    return task_formats(task)[0].name if task.monoid else "+".join(several(task.level))


def refuse_beside(name: str, options: Mapping[str, Any], others: Sequence[str]) -> None:
    """An option that would be ignored is an error."""
    for other in others:
        if options.get(other) is not None:
            raise StateBenchError(f"{name} decides the {other.replace('_', ' ')}. Leave one out.")


def choose_rows(
    settings: Settings, options: Mapping[str, Any], preset: str | None = None
) -> tuple[dict[Cell, Sequence[int]], int]:
    """The test rows of each cell, and their seed. What `options` leaves out follows `settings`."""
    changes = {
        OPTIONS[name]: coerce(OPTIONS[name], value, name)
        for name, value in options.items()
        if value is not None
    }
    if preset in FROZEN_SETS:
        frozen = FROZEN_SETS[preset]
        return _part_of(frozen, settings.task, changes), frozen.seed
    _add_implied(changes, settings.task, options, preset)

    # A file that an option names is read afresh. Otherwise the run's own copy serves.
    fresh = "task.format" in changes or changes.get("task.monoid")
    known = {} if fresh else stored_files(settings.task)
    settings = with_task_files(replace(settings, {**changes, "task.curriculum_steps": 0}), known)
    kinds, config = task_kinds(settings.task), settings.eval
    if preset is not None:
        return dict(cells.published_grid(kinds)), config.seed
    if not config.lengths:
        raise StateBenchError("there are no lengths. Give some, as in --lengths=8,64")
    if "eval.filler_kind" in changes and not any(several(config.filler)):
        raise StateBenchError("a kind of filler needs a share of it too, as in --filler=0.5")
    grid = cells.spread(kinds, several(config.filler), several(config.filler_kind), config.lengths)
    rows: dict[Cell, Sequence[int]] = {}
    for cell in grid:
        is_long = cell.assignments > config.long_after
        rows[cell] = range(min(config.count, config.long_count) if is_long else config.count)
    return rows, config.seed


def _part_of(
    frozen: FrozenSet, task: Task, changes: Mapping[str, Any]
) -> dict[Cell, Sequence[int]]:
    """Whole cells of a frozen set: those of the chosen levels, variables and lengths."""
    for name, key in OPTIONS.items():
        repeats_it = key == "task.suite" and changes.get(key) == frozen.suite
        if key in changes and key not in _CELL_FIELDS and not repeats_it:
            refuse_beside(frozen.name, {name: changes[key]}, [name])
    rows: dict[Cell, Sequence[int]] = dict(frozen.rows())
    wanted = {"task.level": task.level, **changes}
    for key, field in _CELL_FIELDS.items():
        present = sorted({getattr(cell, field) for cell in rows})
        chosen = several(wanted.get(key, tuple(present)))
        if not chosen or not set(chosen) <= set(present):
            raise StateBenchError(
                f"{frozen.name} does not have {field} {list(chosen)}. "
                f"Choose from: {', '.join(map(str, present))}."
            )
        rows = {cell: indices for cell, indices in rows.items() if getattr(cell, field) in chosen}
    return rows


def _add_implied(
    changes: dict[str, Any], task: Task, options: Mapping[str, Any], preset: str | None
) -> None:
    """Add to `changes` what follows from them: growth, for one, needs the strict suite."""
    if changes.get("task.monoid"):
        refuse_beside("a monoid", options, _OF_PROGRAMS)
        changes["task.growth"] = 0
    elif any(OPTIONS[name] in changes for name in _OF_PROGRAMS):
        changes["task.monoid"] = ""
    if changes.get("task.growth"):
        changes.setdefault("task.suite", "strict")
    elif changes.get("task.suite") == "published":
        changes["task.growth"] = 0
    suite = changes.get("task.suite", task.suite)
    if preset is not None:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        refuse_beside("the preset", options, _OF_A_PRESET)
        changes.setdefault("task.variables", cells.TEST_VARIABLES[suite])
        changes["task.monoid"] = ""
    elif suite == "strict" and min(several(task.variables)) < cells.ALWAYS_ACTIVE:
        changes.setdefault("task.variables", cells.DEFAULT_VARIABLES[suite])
    if "eval.count" in changes:
        changes["eval.long_count"] = changes["eval.count"]
