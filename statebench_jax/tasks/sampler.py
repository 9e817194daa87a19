"""The `published` suite: general finite programs with the distribution of Ai2's."""

import math

import numpy as np
from jaxtyping import Int

from statebench_jax.tasks.program import TMP, VALUES, Kind, Program, last_write, trace

SUITES = ("published",)
MAX_VARIABLES = 16
MAX_ASSIGNMENTS = 10_000_000
_MAX_RESETS = 64


def sample_published(rng: np.random.Generator, variables: int, assignments: int) -> Program:
    """An opening that sets every register, then `assignments` statements of swaps and resets.

    With 2 variables and 5 assignments:
    `b <- 7; TMP <- 1; a <- 3; TMP <- b; a <- 52; TMP <- a; a <- b; b <- TMP;`
    """
    drawn = math.floor(math.exp(rng.uniform(0, math.log(_MAX_RESETS + 1))))
    resets = max(0, min(_MAX_RESETS, drawn, assignments - 3))
    swaps, spare = divmod(assignments - resets, 3)
    pairs = _balanced_pairs(rng, variables, swaps)
    reset_before = np.arange(resets) * max(1, round(0.8 * swaps)) // max(resets, 1)

    opening = variables + 1
    size = opening + assignments
    kind = np.full(size, Kind.COPY, np.int8)
    target = np.full(size, TMP, np.int16)
    argument = np.full(size, TMP, np.int16)

    initial = np.append(rng.integers(VALUES), rng.choice(VALUES, variables, replace=False))
    kind[:opening] = Kind.LITERAL
    target[:opening] = rng.permutation(opening)
    argument[:opening] = initial[target[:opening]]
    body = opening + spare
    argument[opening:body] = rng.integers(1, variables + 1, spare)

    swap = np.arange(swaps)
    swap_at = body + 3 * swap + np.searchsorted(reset_before, swap, side="right")
    argument[swap_at] = target[swap_at + 1] = pairs[:, 0]
    argument[swap_at + 1] = target[swap_at + 2] = pairs[:, 1]

    reset_at = body + 3 * reset_before + np.arange(resets)
    kind[reset_at] = Kind.LITERAL
    target[reset_at] = _reset_targets(rng, variables, pairs, reset_before)
    program = Program(kind, target, argument)
    _fill_reset_values(rng, program, reset_at, held=initial[1:].tolist())
    return program


def _balanced_pairs(
    rng: np.random.Generator, variables: int, swaps: int
) -> Int[np.ndarray, "swaps 2"]:
    """Each swap takes the two least-used variables, so they come in shuffled rounds."""
    count = -(-2 * swaps // variables)
    rounds = rng.permuted(np.tile(np.arange(1, variables + 1, dtype=np.int16), (count, 1)), axis=1)
    if variables % 2:
        # Every other round leaves one over, which pairs with another from the next round.
        clash = 2 * np.flatnonzero(rounds[:-1:2, -1] == rounds[1::2, 0]) + 1
        other = rng.integers(1, variables, len(clash))
        rounds[clash, 0], rounds[clash, other] = rounds[clash, other], rounds[clash, 0]
    return rounds.reshape(-1)[: 2 * swaps].reshape(swaps, 2)


def _reset_targets(
    rng: np.random.Generator,
    variables: int,
    pairs: Int[np.ndarray, "swaps 2"],
    reset_before: Int[np.ndarray, " resets"],
) -> list[int]:
    """The variable with the most swaps to come, then the one least reset, then any."""
    resets = len(reset_before)
    resets_passed = np.searchsorted(reset_before, np.arange(len(pairs)), side="right")
    uses = np.bincount(
        (resets_passed[:, None] * variables + pairs - 1).ravel(), minlength=(resets + 1) * variables
    ).reshape(resets + 1, variables)
    to_come = np.cumsum(uses[::-1], axis=0)[::-1][1:]
    priority = to_come * (resets + 1) + rng.random(to_come.shape)
    times_reset = np.zeros(variables)
    targets = []
    for row in priority:
        chosen = int((row - times_reset).argmax())
        times_reset[chosen] += 1
        targets.append(chosen + 1)
    return targets


def _fill_reset_values(
    rng: np.random.Generator,
    program: Program,
    reset_at: Int[np.ndarray, " resets"],
    held: list[int],
) -> None:
    """Give each reset a value that no variable holds at that point."""
    # Which literal a reset overwrites does not depend on the values, so it is known already.
    overwritten = trace(program).origin[last_write(program, program.target[reset_at], reset_at)]
    free = sorted(set(range(VALUES)) - set(held))
    picks = rng.integers(len(free), size=len(reset_at))
    for at, old, pick in zip(reset_at.tolist(), overwritten.tolist(), picks.tolist(), strict=True):
        program.argument[at], free[pick] = free[pick], int(program.argument[old])
