"""A program as integer arrays, and the one interpreter that gives every answer."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

VALUES = 100
TMP = 0  # the scratch register; variables are the registers from 1


class Kind(enum.IntEnum):
    """What a line does, and so what its argument means. The first three are statements."""

    LITERAL = 0  # a <- 3;                  a value
    COPY = 1  # a <- b;                     a register
    INCREMENT = 2  # a <- (a + 5) mod 100;  an amount
    ASSERTION = 3  # a ?= 3;                a value
    FILLER = 4  # // ......                 a number of full stops


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Statements in order. Every register is set before it is read."""

    kind: Int[np.ndarray, " S"]
    target: Int[np.ndarray, " S"]
    argument: Int[np.ndarray, " S"]

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def registers(self) -> Int[np.ndarray, " R"]:
        """The registers that it sets, in the order of an answer: variables, then TMP."""
        used = np.flatnonzero(np.bincount(self.target))
        return np.roll(used, -1) if used[0] == TMP else used


class Trace(NamedTuple):
    """What each statement did when the program ran."""

    value: Int[np.ndarray, " S"]  # the value that it wrote
    origin: Int[np.ndarray, " S"]  # the literal that this value descends from
    depth: Int[np.ndarray, " S"]  # copies and increments since then: the dependency length


def last_write(
    program: Program, register: Int[np.ndarray, " Q"], before: Int[np.ndarray, " Q"] | int
) -> Int[np.ndarray, " Q"]:
    """The last statement aimed at each register before a place, or -1 if there is none."""
    stride = len(program) + 1
    order = np.argsort(program.target, kind="stable")
    keys = program.target[order].astype(np.int64) * stride + order
    found = np.searchsorted(keys, register.astype(np.int64) * stride + before) - 1
    writer = order[found]
    return np.where((found >= 0) & (program.target[writer] == register), writer, -1)


def trace(program: Program) -> Trace:
    """Run a program.

    Each statement reads at most one earlier one, so they form a forest with literals at the
    roots. Pointer jumping finds every root in log(depth) passes over the arrays.
    """
    index = np.arange(len(program))
    literal = program.kind == Kind.LITERAL
    source = np.where(program.kind == Kind.COPY, program.argument, program.target)
    parent = np.where(literal, index, last_write(program, source, index))
    if (parent < 0).any():
        raise ValueError(f"statement {np.argmax(parent < 0) + 1} reads a register that is not set")
    added = np.where(program.kind == Kind.INCREMENT, program.argument, 0).astype(np.int32)
    depth = (~literal).astype(np.int32)
    while not literal[parent].all():
        added, depth, parent = added + added[parent], depth + depth[parent], parent[parent]
    return Trace((program.argument[parent] + added) % VALUES, parent, depth)


def final_state(program: Program) -> Int[np.ndarray, " R"]:
    """The last value of each of `program.registers`."""
    return trace(program).value[last_write(program, program.registers, len(program))]


def initial_values(program: Program) -> Int[np.ndarray, " registers"]:
    """The literal that first sets each register, indexed by register."""
    registers, first = np.unique(program.target, return_index=True)
    values = np.zeros(registers[-1] + 1, program.argument.dtype)
    values[registers] = program.argument[first]
    return values
