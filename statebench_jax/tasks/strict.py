"""The `strict` suite: the same statements as `published`, with its shortcuts closed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from statebench_jax.tasks.levels import to_level
from statebench_jax.tasks.program import MAX_VARIABLES, NUMBERED, TMP, VALUES, Kind, Program
from statebench_jax.tasks.sampler import count_resets, fill_reset_values

ALWAYS_ACTIVE = 5  # S5 is the least symmetric group that is not soluble
MIN_GROWTH = 8
_SURVIVORS = 3  # initial values that no reset erases


class StrictProgram(NamedTuple):
    source: Program  # at general finite
    increments: Int[np.ndarray, " S"]  # what each copy becomes at the soluble level
    queried: Int[np.ndarray, " R"]
    lasting: Bool[np.ndarray, " R"]  # those that never retire

    def at(self, level: str) -> Program:
        if level != "soluble":
            return to_level(self.source, level)
        copies = self.source.kind == Kind.COPY
        kind = np.where(copies, np.int8(Kind.INCREMENT), self.source.kind)
        argument = np.where(copies, self.increments, self.source.argument)
        return Program(kind, self.source.target, argument)


def sample_strict(
    rng: np.random.Generator, variables: int, assignments: int, growth: int = 0
) -> StrictProgram:
    """Uniform swaps among the active variables, a few resets, and some variables that retire.

    With `growth`, one assignment in that many sets a new variable, to any value. Then names are
    drawn from the numbered registers, and the answer asks for at most 16 variables.
    """
    births = min(assignments // growth, NUMBERED - variables) if growth else 0
    room = assignments - births
    resets = min(int(count_resets(rng, np.array([room]))[0]), variables - _SURVIVORS)
    swaps, spare = divmod(room - resets, 3)
    retiring = min(variables - ALWAYS_ACTIVE, -(-variables // 4))

    # Variables stand in the order that they retire, then are born, so the active are a range.
    if growth:
        names = 1 + MAX_VARIABLES + rng.choice(NUMBERED, variables + births, replace=False)
    else:
        names = 1 + rng.permutation(variables)
    retire_before = np.sort(rng.integers(swaps + 1, size=retiring))
    birth_before = np.maximum(1, (2 * np.arange(births) + 1) * swaps // max(1, 2 * births))
    reset_before = np.arange(resets) * max(1, round(0.8 * swaps)) // max(1, resets)

    def active(before: Int[np.ndarray, " N"]) -> tuple[np.ndarray, np.ndarray]:
        low = np.searchsorted(retire_before, before, side="right")
        return low, variables + np.searchsorted(birth_before, before, side="right") - low

    low, count = active(np.arange(swaps))
    left = rng.integers(count)
    right = (left + rng.integers(1, count)) % count
    scratch = np.full(swaps, TMP)
    chain = np.column_stack([scratch, names[low + left], names[low + right], scratch])
    body = np.stack([np.full(3 * swaps, Kind.COPY), chain[:, :3].ravel(), chain[:, 1:].ravel()])

    low, count = active(reset_before)
    targets = np.append(names[variables:], names[low + rng.integers(count)])
    literals = _lines(Kind.LITERAL, targets, rng.integers(VALUES, size=len(targets)))
    body = np.insert(body, 3 * np.append(birth_before, reset_before), literals, axis=1)

    values = rng.permutation(VALUES)
    opening = _lines(
        Kind.LITERAL,
        np.append(TMP, names[:variables]),
        np.append(rng.integers(VALUES), values[:variables]),
    )
    spares = _lines(Kind.COPY, np.full(spare, TMP), rng.choice(names[:variables], spare))
    kind, target, argument = np.hstack([rng.permutation(opening, axis=1), spares, body])
    source = Program(kind.astype(np.int8), target.astype(np.int16), argument.astype(np.int16))
    if not growth:
        reset_at = np.flatnonzero(kind == Kind.LITERAL)[variables + 1 :]
        fill_reset_values(rng, source, reset_at, np.zeros(resets, int), values[None, variables:])

    increments = rng.integers(VALUES, size=len(source), dtype=np.int16)
    queried = np.sort(rng.permutation(names)[:MAX_VARIABLES])
    return StrictProgram(source, increments, queried, ~np.isin(queried, names[:retiring]))


def _lines(
    kind: Kind, target: Int[np.ndarray, " N"], argument: Int[np.ndarray, " N"]
) -> Int[np.ndarray, "3 N"]:
    return np.stack([np.full(len(target), kind), target, argument])
