"""`evaluate`"""

import argparse
from typing import TYPE_CHECKING

import statebench_jax as sb
from statebench_jax.commands import choosing, cluster
from statebench_jax.commands.flags import Parser
from statebench_jax.display import say
from statebench_jax.errors import StateBenchError

if TYPE_CHECKING:
    from statebench_jax.scoring.loop import Results


def add_flags(parser: Parser) -> None:
    parser.flag("--workdir", "DIR", "the run folder")
    choosing.add_flags(parser)
    parser.flag("--rows", "ROWS", "score a file, a folder, or hub rows NAME:CONFIG:SPLIT")
    parser.flag("--out", "DIR", "where the results go (default: the run folder)")
    cluster.add_flags(parser)
    parser.epilog = (
        "What is left out follows the run's config. --config.KEY=VALUE changes a setting\n"
        "that does not affect the weights, such as eval.batch_size or mesh.fsdp."
    )


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    options = vars(flags)
    workdir = options.pop("workdir")
    if not workdir:
        raise StateBenchError("evaluate needs a run folder, as in --workdir=runs/NAME")
    with cluster.joined(flags):
        loaded = sb.load(workdir, overrides)
        say(f"{loaded.settings.name}, at step {loaded.step} of {loaded.settings.train.steps}")
        show(sb.evaluate(loaded, **options))


def show(results: "Results") -> None:
    say(f"\n{results}\n\ntable  {results.table_path}\nplot   {results.plot_path}")
