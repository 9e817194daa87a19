"""`sweep`"""

import argparse
import shlex
from typing import TYPE_CHECKING

import statebench_jax as sb
from statebench_jax.commands import cluster
from statebench_jax.commands.flags import Parser, add_search_flags, search_options
from statebench_jax.config.validation import bounded
from statebench_jax.display import print_notice, print_result, say
from statebench_jax.errors import StateBenchError
from statebench_jax.studies.launching import leave_chips_to_runs

if TYPE_CHECKING:
    from statebench_jax.studies.sweeping import Sweep


def add_flags(parser: Parser) -> None:
    parser.positional(
        "grid", "FILE[:SIZE]", "a sweep file, or a shipped one: grid, baselines, claims, exact"
    )
    parser.flag("--out", "DIR", "where the run folders go (default: under runs/)")
    parser.repeated("--mixer", "FILE.py:CLASS", "a mixer of yours, to run beside the configs")
    add_search_flags(parser)
    parser.flag("--jobs", "N", "runs at once, each on one chip and its share of the cores")
    parser.switch("--print", "print a command for each unfinished run, and start none")
    cluster.add_flags(parser)
    parser.epilog = "--config.KEY=VALUE changes a setting in every run. See docs/sweeps.md."


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    if len(flags.grid) != 1:
        raise StateBenchError("sweep needs one file or shipped name, as in: sweep grid:tiny")
    jobs = bounded("--jobs", flags.jobs or 1, int, 1, 1024)
    if not flags.coordinator:
        leave_chips_to_runs()
    elif jobs > 1:
        raise StateBenchError("with --coordinator each run takes every chip. Leave --jobs out.")
    else:
        jobs = 0
    with cluster.joined(flags):
        sweep = sb.sweep(
            flags.grid[0],
            flags.out,
            mixers=flags.mixer,
            overrides=overrides,
            jobs=jobs,
            run=not flags.print,
            **search_options(flags),
        )
        if flags.print:
            _print_commands(sweep)
        else:
            _show(sweep, has_logs=jobs > 0)


def _print_commands(sweep: "Sweep") -> None:
    for line in sweep.commands:
        print_result(line)
    if not sweep.commands:
        print_notice("Every run is finished.")
    elif any(row["learning_rate"] is None for row in sweep.rows):
        print_notice("These try learning rates. When they have ended, print again.")


def _show(sweep: "Sweep", has_logs: bool) -> None:
    say(f"\n{sweep}\n\nNext: statebench-jax report {shlex.quote(str(sweep.folder))}")
    if not sweep.failed:
        return
    summary = f"{len(sweep.failed)} of {len(sweep.rows)} runs failed."
    if has_logs:
        summary += f" See {sweep.folder / 'logs'}."
    causes = [f"  {row['folder'] or row['model']}: {row['failure']}" for row in sweep.failed]
    raise StateBenchError("\n".join([summary, *causes]))
