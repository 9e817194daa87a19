"""The four levels, each a rewriting of a general finite program that keeps its targets."""

from collections.abc import Callable

import numpy as np

from statebench_jax.errors import unknown
from statebench_jax.tasks.program import VALUES, Kind, Program, initial_values, last_write, trace


def to_r_trivial(program: Program) -> Program:
    """Make every statement write its target's initial value.

    `a <- 3; b <- 7; b <- a;` becomes `a <- 3; b <- 7; b <- 7;`. The state never changes.
    """
    literals = np.full_like(program.kind, Kind.LITERAL)
    return Program(literals, program.target, initial_values(program)[program.target])


def to_aperiodic(program: Program) -> Program:
    """Replace each copy with the value it reads.

    `a <- 3; b <- a;` becomes `a <- 3; b <- 3;`. The final state is unchanged.
    """
    literals = np.full_like(program.kind, Kind.LITERAL)
    return Program(literals, program.target, trace(program).value.astype(program.argument.dtype))


def to_soluble(program: Program) -> Program:
    """Replace each copy with the increment that has the same effect.

    `a <- 3; b <- 7; b <- a;` ends in `b <- (b + 96) mod 100;`. The final state is unchanged.
    """
    value = trace(program).value
    copies = np.flatnonzero(program.kind == Kind.COPY)
    replaced = value[last_write(program, program.target[copies], copies)]
    kind, argument = program.kind.copy(), program.argument.copy()
    kind[copies] = Kind.INCREMENT
    argument[copies] = (value[copies] - replaced) % VALUES
    return Program(kind, program.target, argument)


_REWRITINGS: dict[str, Callable[[Program], Program]] = {
    "r-trivial": to_r_trivial,
    "aperiodic": to_aperiodic,
    "soluble": to_soluble,
    "general-finite": lambda program: program,
}
LEVELS = tuple(_REWRITINGS)
_PUBLISHED_NAMES = {"solvable": "soluble", "periodic": "general-finite"}


def level_name(name: str) -> str:
    """Our name for a level, given in any letter case or as Ai2 publishes it."""
    plain = "-".join(name.lower().replace("_", " ").split())
    plain = _PUBLISHED_NAMES.get(plain, plain)
    if plain not in LEVELS:
        raise unknown("level", name, LEVELS)
    return plain


def to_level(program: Program, level: str) -> Program:
    return _REWRITINGS[level_name(level)](program)
