"""`inspect`"""

import argparse

import statebench_jax as sb
from statebench_jax.commands.flags import Parser
from statebench_jax.display import say
from statebench_jax.errors import StateBenchError


def add_flags(parser: Parser) -> None:
    parser.flag("--workdir", "DIR", "the run folder")
    parser.flag("--program", "TEXT", "a program, or a file that holds one (default: a test row)")
    parser.flag("--length", "N", "the test row's assignments (1024)")
    parser.flag("--index", "N", "which test row of that length (0)")
    parser.flag("--level", "LEVEL", "the test row's level (default: the run's)")
    parser.flag("--at", "N", "show the gates after this many statements (0)")
    parser.flag("--out", "DIR", "where the plots go (default: inspect/ in the run folder)")


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    options = {name: value for name, value in vars(flags).items() if value is not None}
    if "workdir" not in options:
        raise StateBenchError("inspect needs a run folder, as in --workdir=runs/NAME")
    say(repr(sb.inspect(sb.load(options.pop("workdir"), overrides), **options)))
