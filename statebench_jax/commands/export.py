"""`export`"""

import argparse

import statebench_jax as sb
from statebench_jax.commands.flags import Parser, refuse_overrides
from statebench_jax.display import print_result
from statebench_jax.errors import StateBenchError


def add_flags(parser: Parser) -> None:
    parser.flag("--workdir", "DIR", "the run folder")
    parser.flag("--out", "DIR", "a new folder for the files")
    parser.switch("--plain", "keep our names for an olmo: run too, and not those of transformers")


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    refuse_overrides("export", overrides)
    if not flags.workdir or not flags.out:
        raise StateBenchError("export needs --workdir=runs/NAME, and a new folder as --out=DIR.")
    folder = sb.export(flags.workdir, flags.out, plain=bool(flags.plain))
    print_result(f"Wrote {folder}. Its README.md names each tensor.")
