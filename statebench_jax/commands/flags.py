"""The flag parser: argparse, with `--config.KEY=VALUE` and suggestions for mistyped flags."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from statebench_jax.errors import StateBenchError, unknown

_OVERRIDE = "--config."


class Parser(argparse.ArgumentParser):
    def __init__(self, program: str, summary: str):
        super().__init__(
            prog=program,
            usage="%(prog)s [flags]",
            description=summary,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
                prog, max_help_position=28
            ),
        )
        self._flags = ["--help"]

    def flag(self, name: str, metavar: str, text: str) -> None:
        self._flags.append(name)
        self.add_argument(name, metavar=metavar, help=text)

    def switch(self, name: str, text: str) -> None:
        self._flags.append(name)
        self.add_argument(name, action="store_true", help=text)

    def repeated(self, name: str, metavar: str, text: str) -> None:
        self._flags.append(name)
        self.add_argument(name, metavar=metavar, help=text, action="append", default=[])

    def positional(self, name: str, metavar: str, text: str) -> None:
        """Any number of arguments. The command says what is wrong with their number."""
        self.usage = f"%(prog)s {metavar} [flags]"
        self.add_argument(name, metavar=metavar, help=text, nargs="*")

    def error(self, message: str) -> NoReturn:
        raise StateBenchError(f"{message}. See --help.")

    def parse(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
        """The flags, and the overrides by dotted key. A flag that would be ignored is an error."""
        overrides, others, queue = {}, [], list(arguments)
        while queue:
            argument = queue.pop(0)
            if not argument.startswith(_OVERRIDE):
                others.append(argument)
                continue
            key, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
            if not equals and (not queue or queue[0].startswith("--")):
                raise StateBenchError(f"{argument} needs a value, as in {argument}=VALUE.")
            overrides[key] = value if equals else queue.pop(0)

        flags, left = self.parse_known_intermixed_args(others)
        if left:
            from statebench_jax.config import FIELDS

            name = left[0].partition("=")[0]
            for key in FIELDS:
                if name.lstrip("-") in (key, key.rpartition(".")[2]):
                    raise StateBenchError(
                        f"unknown flag '{name}'. Did you mean '{_OVERRIDE}{key}'?"
                    )
            raise unknown("flag", name, self._flags)
        return flags, overrides


def refuse_overrides(verb: str, overrides: dict[str, str]) -> None:
    for key in overrides:
        raise StateBenchError(f"{verb} has no config, so it takes no {_OVERRIDE}{key}. See --help.")
