"""A document's twin: a short way to the same state of the task, and then the same last lines."""

import numpy as np

from statebench_jax.tasks.automata import Automaton
from statebench_jax.tasks.documents import Document, compose
from statebench_jax.tasks.formats import Format
from statebench_jax.tasks.program import TMP, Kind, Program, as_word, final_state


def has_twins(text_format: Format) -> bool:
    """Of a language that can only sample words, no state is known."""
    return text_format.language is None or isinstance(text_format.language, Automaton)


def twin_of(rng: np.random.Generator, document: Document, shared: int) -> Document:
    """At least `shared` last statements or symbols stay, so that convolutions end up alike.

    With 3 shared, `a <- 1; b <- 2; a <- b; TMP <- a; a <- b; b <- TMP;` may give
    `b <- 2; a <- 2; TMP <- a; a <- b; b <- TMP;`. With 1, the parity word `1 0 1 1 0` gives `1 0`.
    """
    program, language = document.program, document.format.language
    cut = max(len(program) - shared, 0)
    if language:
        assert isinstance(language, Automaton)
        start = language.shortest_like(program.argument[:cut])
        twin = as_word(np.concatenate([start, program.argument[cut:]]))
    else:
        twin = _with_new_opening(rng, program, cut)
    return compose(twin, document.queried, document.answer, document.format)


def _with_new_opening(rng: np.random.Generator, program: Program, cut: int) -> Program:
    # A swap starts at TMP, and is kept whole: a model may make it in one move, and never hold TMP.
    swaps = np.flatnonzero(program.target[: cut + 1] == TMP)
    if len(swaps) and cut - swaps[-1] < 3:
        cut = int(swaps[-1])
    if cut <= program.opening:
        return program
    before, after = program[:cut], program[cut:]
    registers = rng.permutation(before.registers)
    return Program(
        np.concatenate([np.full(len(registers), Kind.LITERAL), after.kind]),
        np.concatenate([registers, after.target]),
        np.concatenate([final_state(before, registers), after.argument]),
    )
