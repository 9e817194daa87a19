"""Rows as a folder for lm-evaluation-harness: a task for each cell, and a group of them all."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from statebench_jax.rows.writing import Draw
from statebench_jax.storage import paths
from statebench_jax.storage.files import FORMAT_VERSION, Record
from statebench_jax.tasks import Cell, Format, Kind
from statebench_jax.tasks.parsing import parse_completion

GROUP = "statebench"
_KEPT = ("example_id", "prefix", "completion", "choices", "correct_choice_index", "format_version")


def write_harness_folder(folder: Path, cells: Sequence[Cell], draw: Draw, frozen: str) -> None:
    """The folder needs nothing of ours, since the harness is often in another environment."""
    source = resources.files(__package__).joinpath("harness_task.py").read_bytes()
    (folder / "statebench_task.py").write_bytes(source)
    names = []
    for cell in sorted(cells, key=lambda cell: cell.assignments):
        name = paths.safe_name(_task_name(cell))
        names.append(name)
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            for record in draw([cell]):
                print(json.dumps(_with_cues(record, cell.format)), file=file)
        metadata = {"version": FORMAT_VERSION, "frozen_rows": frozen}
        lines = [
            f"task: {json.dumps(name)}",
            "class: !function statebench_task.StateBench",
            f"metadata: {json.dumps(metadata)}",
        ]
        (folder / f"{name}.yaml").write_text("\n".join(lines) + "\n")
    (folder / f"{GROUP}.yaml").write_text(json.dumps({"group": GROUP, "task": names}, indent=1))


def _task_name(cell: Cell) -> str:
    """As in `statebench_strict_aperiodic_m6_n32`."""
    parts = [GROUP, cell.suite, cell.level, f"m{cell.variables}", f"n{cell.assignments}"]
    if cell.format.name != "integer-code":
        parts.append(cell.format.name)
    if cell.growth:
        parts.append(f"growth{cell.growth}")
    if cell.filler:
        parts.append(f"{cell.filler_kind}{100 * cell.filler:g}")
    return "_".join(parts)


def _with_cues(record: Record, words: Format) -> Record:
    """A cue is the right answer as far as one of its values: `a ?=`, then `a ?= 3; b ?=`."""
    registers, values, words = parse_completion(
        words, record["completion"], record["surface_variables"]
    )
    pattern = words.patterns[Kind.ASSERTION]
    cues, expected, written = [], [], ""
    for register, value in zip(registers, values, strict=True):
        name = words.registers[register]
        expected.append(words.values[value])
        cues.append((written + pattern.partition("{V}")[0].format(T=name)).rstrip())
        written += pattern.format(T=name, V=expected[-1]) + " "
    return {name: record[name] for name in _KEPT} | {
        "cues": cues,
        "expected": expected,
        "values": record["surface_values"],
        "terminator": words.terminator,
    }
