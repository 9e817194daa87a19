"""A program with what stands around its statements: reveals, filler and the answer."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Int

from statebench_jax.tasks.program import Kind, Program


@dataclasses.dataclass(frozen=True, eq=False)
class Document:
    """Lines as arrays, like a `Program`'s. The last `answers` lines are the completion."""

    kind: Int[np.ndarray, " L"]
    target: Int[np.ndarray, " L"]
    argument: Int[np.ndarray, " L"]
    answers: int

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def queried(self) -> Int[np.ndarray, " R"]:
        return self.target[-self.answers :]

    @property
    def answer(self) -> Int[np.ndarray, " R"]:
        return self.argument[-self.answers :]

    def ending(self, answer: Int[np.ndarray, " R"]) -> Self:
        """The last line of the prefix, followed by another answer."""
        start = -self.answers - 1
        argument = np.append(self.argument[start], answer)
        return type(self)(self.kind[start:], self.target[start:], argument, self.answers)

    def insert(
        self,
        before: Int[np.ndarray, " N"],
        kind: Kind,
        target: Int[np.ndarray, " N"] | int,
        argument: Int[np.ndarray, " N"] | int,
    ) -> Self:
        return type(self)(
            np.insert(self.kind, before, kind),
            np.insert(self.target, before, target),
            np.insert(self.argument, before, argument),
            self.answers,
        )

    def with_filler(self, rng: np.random.Generator, share: float, stops: int) -> Self:
        """Make `share` of the prefix's lines filler, each `stops` full stops long."""
        if share == 0:
            return self
        lines = len(self) - self.answers
        counted = int((self.kind < Kind.ASSERTION).sum()) + 1  # the instruction counts as a line
        count = max(1, round(counted * share / (1 - share)))
        return self.insert(rng.integers(lines + 1, size=count), Kind.FILLER, 0, stops)


def compose(program: Program, answer: Int[np.ndarray, " R"]) -> Document:
    """The program, then an assertion for each of its registers."""
    registers = program.registers
    return Document(
        np.append(program.kind, np.full(len(registers), Kind.ASSERTION, program.kind.dtype)),
        np.append(program.target, registers.astype(program.target.dtype)),
        np.append(program.argument, answer.astype(program.argument.dtype)),
        len(registers),
    )
