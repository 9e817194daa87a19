"""A program with what stands around its statements: reveals, filler and the answer."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int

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


@dataclasses.dataclass(frozen=True, eq=False)
class Bundle:
    """Documents end to end, so that one pass of NumPy serves them all."""

    lines: Int[np.ndarray, "3 L"]  # kind, target and argument
    ends: Int[np.ndarray, " P"]
    answers: int  # of each

    @classmethod
    def of(cls, document: Document) -> Self:
        lines = np.stack([document.kind, document.target, document.argument])
        return cls(lines, np.array([len(document)]), document.answers)

    @property
    def sizes(self) -> Int[np.ndarray, " P"]:
        return np.diff(self.ends, prepend=0)

    def documents(self) -> list[Document]:
        pieces = np.split(self.lines, self.ends[:-1], axis=1)
        return [Document(*piece, answers=self.answers) for piece in pieces]  # type: ignore[misc]

    def insert(
        self,
        before: Int[np.ndarray, " N"],
        owner: Int[np.ndarray, " N"],
        kind: Kind,
        target: Int[np.ndarray, " N"] | int,
        argument: Int[np.ndarray, " N"],
    ) -> Self:
        """Lines that go before the same one keep their order. `owner` is each one's document."""
        new = np.empty((3, len(before)), self.lines.dtype)
        new[0], new[1], new[2] = kind, target, argument
        ends = self.ends + np.cumsum(np.bincount(owner, minlength=len(self.ends)))
        return type(self)(np.insert(self.lines, before, new, axis=1), ends, self.answers)

    def with_filler(
        self,
        rng: np.random.Generator,
        shares: Float[np.ndarray, " P"],
        stops: Int[np.ndarray, " P"],
    ) -> Self:
        """Make that share of each prefix's lines filler, each that many full stops long."""
        if not shares.any():
            return self
        sizes = self.sizes
        starts = self.ends - sizes
        # The instruction counts as a line.
        counted = np.add.reduceat(self.lines[0] < Kind.ASSERTION, starts, dtype=int) + 1
        counts = np.maximum(shares > 0, np.round(counted * shares / (1 - shares)).astype(int))
        owner = np.repeat(np.arange(len(sizes)), counts)
        before = starts[owner] + rng.integers((sizes - self.answers + 1)[owner])
        return self.insert(before, owner, Kind.FILLER, 0, stops[owner])


def compose(program: Program, answer: Int[np.ndarray, " R"]) -> Document:
    """The program, then an assertion for each of its registers."""
    registers = program.registers
    return Document(
        np.append(program.kind, np.full(len(registers), Kind.ASSERTION, program.kind.dtype)),
        np.append(program.target, registers.astype(program.target.dtype)),
        np.append(program.argument, answer.astype(program.argument.dtype)),
        len(registers),
    )
