"""Formats: how a document is written as text, and how text is read back."""

import dataclasses
import functools
import re
import string

import numpy as np
from jaxtyping import Int

from statebench_jax.errors import StateBenchError, unknown
from statebench_jax.tasks.documents import Document
from statebench_jax.tasks.program import VALUES, Kind, Program
from statebench_jax.tasks.sampler import MAX_VARIABLES

_STATEMENTS = (Kind.LITERAL, Kind.COPY, Kind.INCREMENT)


@dataclasses.dataclass(frozen=True)
class Format:
    """One pattern for each `Kind` of line. In them T is the target and A the argument.

    A prefix is the instruction, a blank line, and the lines, which are joined by a space, or by
    a newline when there is filler. In `integer-code`:

        prefix      "Run these … register.\\n\\na <- 3; TMP <- 9; b <- a;"
        completion  "a ?= 3; b ?= 3; TMP ?= 9;"
    """

    name: str
    instruction: str
    registers: tuple[str, ...]  # TMP first
    patterns: tuple[str, ...]  # in the order of Kind

    def line(self, kind: int, target: int, argument: int) -> str:
        if kind == Kind.COPY:
            written = self.registers[argument]
        else:
            written = "." * argument if kind == Kind.FILLER else str(argument)
        return self.patterns[kind].format(T=self.registers[target], A=written)

    def separator(self, document: Document) -> str:
        return "\n" if (document.kind == Kind.FILLER).any() else " "

    def render(self, document: Document) -> tuple[str, str]:
        """The prefix and the completion. Our models see them joined by a newline."""
        columns = (document.kind.tolist(), document.target.tolist(), document.argument.tolist())
        lines = list(map(self.line, *columns))
        body = self.separator(document).join(lines[: -document.answers])
        return f"{self.instruction}\n\n{body}", " ".join(lines[-document.answers :])

    def mean_statement_lengths(
        self, programs: Program, sizes: Int[np.ndarray, " P"]
    ) -> Int[np.ndarray, " P"]:
        """In characters, for programs of these sizes that stand end to end."""
        each = self._lengths[programs.kind, programs.target, programs.argument]
        totals = np.add.reduceat(each, np.cumsum(sizes) - sizes, dtype=int)
        return np.round(totals / sizes).astype(int)

    @functools.cached_property
    def _lengths(self) -> Int[np.ndarray, "kind target argument"]:
        lengths = np.zeros((len(_STATEMENTS), len(self.registers), VALUES), np.int16)
        for kind, target, argument in np.ndindex(lengths.shape):
            if kind != Kind.COPY or argument < len(self.registers):
                lengths[kind, target, argument] = len(self.line(kind, target, argument))
        return lengths

    def parse(self, text: str) -> Program:
        """Read statements. The instruction and `//` comments are skipped, and spacing is free."""
        text = text.lstrip("\ufeff").strip().removeprefix(self.instruction)
        pieces = [piece.strip() for piece in re.sub(r"//[^\r\n]*", "", text).split(";")]
        statements: list[tuple[int, int, int]] = []
        is_set: set[int] = set()
        for number, piece in enumerate(filter(None, pieces), 1):
            try:
                kind, target, argument = self._parse_statement(piece + ";")
                source = argument if kind == Kind.COPY else target
                if kind != Kind.LITERAL and source not in is_set:
                    raise StateBenchError(f"{self.registers[source]} is read before it is set.")
            except StateBenchError as error:
                raise StateBenchError(f"statement {number}, '{piece[:60]}': {error}") from None
            is_set.add(target)
            statements.append((kind, target, argument))
        if not statements:
            raise StateBenchError(f"the program is empty. Write statements like {self._samples}.")
        return Program(*np.array(statements, np.int16).T)

    @property
    def _samples(self) -> str:
        return ", ".join(f"'{self.line(kind, 1, 2)}'" for kind in _STATEMENTS)

    @functools.cached_property
    def _grammar(self) -> list[re.Pattern[str]]:
        def compile_pattern(kind: Kind) -> re.Pattern[str]:
            words = re.findall(r"\{\w\}|\w+|\S", self.patterns[kind])
            fields = {"{T}": "(?P<T>\\w+)", "{A}": "(?P<A>[0-9]{1,9})"}
            if kind == Kind.COPY:
                fields["{A}"] = r"(?P<A>[^\W\d]\w*)"
            parts = []
            for word in words:
                parts.append(fields.get(word, re.escape(word)))
                if word == "{T}":
                    fields[word] = "(?P=T)"
            return re.compile(r"\s*".join(parts))

        return [compile_pattern(kind) for kind in _STATEMENTS]

    def _parse_statement(self, text: str) -> tuple[int, int, int]:
        for kind, pattern in zip(_STATEMENTS, self._grammar, strict=True):
            if match := pattern.fullmatch(text):
                if kind == Kind.COPY:
                    return kind, self._register(match["T"]), self._register(match["A"])
                if int(match["A"]) >= VALUES:
                    raise StateBenchError(f"values run from 0 to {VALUES - 1}.")
                return kind, self._register(match["T"]), int(match["A"])
        raise StateBenchError(f"it is not like any of {self._samples}.")

    def _register(self, name: str) -> int:
        if name not in self.registers:
            scratch, first, *_, last = self.registers
            raise StateBenchError(
                f"'{name[:20]}' is not a register. Use {first} to {last}, or {scratch}."
            )
        return self.registers.index(name)


INTEGER_CODE = Format(
    name="integer-code",
    instruction="Run these assignments in order, then give the value of every register.",
    registers=("TMP", *string.ascii_lowercase[:MAX_VARIABLES]),
    patterns=("{T} <- {A};", "{T} <- {A};", "{T} <- ({T} + {A}) mod 100;", "{T} ?= {A};", "// {A}"),
)
FORMATS = {INTEGER_CODE.name: INTEGER_CODE}


def get_format(name: str) -> Format:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    return FORMATS[name]
