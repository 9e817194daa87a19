"""`sweep`"""

import argparse
import sys

import statebench_jax as sb
from statebench_jax.commands.flags import Parser
from statebench_jax.config.validation import bounded
from statebench_jax.display import print_result, say
from statebench_jax.errors import StateBenchError
from statebench_jax.studies.launching import leave_chips_to_cells


def add_flags(parser: Parser) -> None:
    parser.positional(
        "grid", "FILE[:SIZE]", "a sweep file, or a shipped one: grid, baselines, study"
    )
    parser.flag("--out", "DIR", "where the run folders go (default: under runs/)")
    parser.repeated("--mixer", "FILE.py:CLASS", "a mixer of yours, to run beside the configs")
    parser.flag("--jobs", "N", "cells at once, each on one chip and its share of the cores")
    parser.switch("--print", "print a command for each unfinished cell, and run nothing")
    parser.epilog = "--config.KEY=VALUE changes a setting in every cell. See docs/sweeps.md."


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    if len(flags.grid) != 1:
        raise StateBenchError("sweep needs one file or shipped name, as in: sweep grid:tiny")
    jobs = bounded("--jobs", flags.jobs or 1, int, 1, 1024)
    leave_chips_to_cells()
    found = sb.sweep(
        flags.grid[0],
        flags.out,
        mixers=flags.mixer,
        overrides=overrides,
        jobs=jobs,
        run=not flags.print,
    )
    if flags.print:
        for line in found.commands:
            print_result(line)
        if not found.commands:
            print("Every cell is finished.", file=sys.stderr)
        elif any(row["learning_rate"] is None for row in found.rows):
            print("These try learning rates. When they have ended, print again.", file=sys.stderr)
        return
    say(f"\n{found}\n\nNext: statebench-jax report {found.folder}")
    if found.failed:
        causes = [f"  {row['folder'] or row['model']}: {row['failure']}" for row in found.failed]
        summary = f"{len(causes)} of {len(found.rows)} cells failed. See {found.folder / 'logs'}."
        raise StateBenchError("\n".join([summary, *causes]))
