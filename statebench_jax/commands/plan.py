"""`plan`"""

import argparse
import os

import statebench_jax as sb
from statebench_jax.commands.flags import Parser
from statebench_jax.display import print_result
from statebench_jax.errors import StateBenchError


def add_flags(parser: Parser) -> None:
    parser.flag("--config", "FILE[:SIZE]", "a config file or a shipped one, such as hybrid:paper")
    parser.flag(
        "--topology",
        "CHIP-COUNT",
        "such as v5e-256 or h100-8; chips are v4, v5e, v5p, v6e, a100, a100_80gb, h100 and h200",
    )
    parser.switch("--no-compile", "do not compile for a TPU, even if libtpu is installed")
    parser.epilog = "--config.KEY=VALUE changes a setting. A mesh that you set is kept."


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    if not flags.config or not flags.topology:
        raise StateBenchError("plan needs both, as in --config=hybrid:paper --topology=v5e-256")
    # Planning must neither claim the chips of this machine nor ask for its cloud's metadata.
    os.environ["JAX_PLATFORMS"], os.environ["TPU_SKIP_MDS_QUERY"] = "cpu", "1"
    config = sb.get_config(flags.config, overrides)
    found = sb.plan(config, flags.topology, compile=not flags.no_compile)
    print_result(found)
    if found.lowering_error or not found.fits:
        raise StateBenchError("this job would not run as planned.")
