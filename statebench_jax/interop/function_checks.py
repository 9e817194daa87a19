"""What a function must do before its scores mean anything, tried on one short program."""

import hashlib
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from statebench_jax.config.schema import Task
from statebench_jax.config.selection import task_kinds
from statebench_jax.data.encoding import Encoder
from statebench_jax.errors import StateBenchError
from statebench_jax.interop.functions import Function, State
from statebench_jax.tasks.cells import spread
from statebench_jax.tasks.examples import draw_training_document

_LENGTH, _HALF = 128, 64
_CUTS = (1, 2, 3, 7, 16, 37, _HALF, _LENGTH - 1)
# Differences that may be rounding, as shares of the logits' range.
_SAME_SHAPE, _ROUGH = 1e-4, 5e-2

Outputs = Float[np.ndarray, "B T vocabulary"]


class Checked(NamedTuple):
    fingerprint: str  # of its logits
    state_size: int | None  # the numbers that it keeps for one row, if that is a fixed count


def check_function(function: Function, encoder: Encoder, task: Task) -> Checked:
    tokens, value_places = _probe(encoder, task)
    function.choose_input(tokens)
    raw, _ = function(tokens, function.init_state(len(tokens)))
    whole = function.to_numpy(raw)
    # -inf rules a token out, which is allowed.
    if not np.isfinite(whole.max(axis=-1)).all():
        raise StateBenchError("the function returns NaN or infinite logits for a short program.")
    scale = np.ptp(whole[np.isfinite(whole)]) or 1.0
    tight = _ROUGH if str(raw.dtype).endswith("16") else _SAME_SHAPE

    def run(changed: Int[np.ndarray, "B T"]) -> Outputs:
        return function.to_numpy(function(changed, function.init_state(len(changed)))[0])

    def gap(outputs: Outputs, expected: Outputs) -> float:
        differs = outputs != expected
        largest = np.abs(outputs[differs] - expected[differs]).max(initial=0) / scale
        return math.inf if np.isnan(largest) else largest

    if gap(run(tokens), whole) > tight:
        raise StateBenchError(
            "the function gives different logits for the same tokens. Switch dropout off, and "
            "keep no state between calls."
        )
    others = (tokens + 1) % encoder.tokenizer.size
    for cut in sorted({*_CUTS, *value_places}):
        outputs = run(np.concatenate([tokens[:, :cut], others[:, cut:]], axis=1))
        if gap(outputs[:, :cut], whole[:, :cut]) > tight:
            raise StateBenchError(
                f"the function looks ahead: its logits before place {cut} change with the tokens "
                "from there on. It must be causal."
            )
    if gap(run(np.stack([tokens[0], others[1]]))[:1], whole[:1]) > tight:
        raise StateBenchError("the function mixes the rows of a batch, which must be independent.")
    first, state = function(tokens[:, :_HALF], function.init_state(len(tokens)))
    if gap(function.to_numpy(first), whole[:, :_HALF]) > _ROUGH:
        raise StateBenchError(
            "the function looks ahead: its logits change with the number of tokens that follow."
        )

    fingerprint = hashlib.sha256(whole.tobytes()).hexdigest()
    if not function.streams:
        return Checked(fingerprint, None)
    size = _numbers_in(state)
    second, state = function(tokens[:, _HALF:], state)
    error = gap(function.to_numpy(second), whole[:, _HALF:])
    # Rounding must also be small beside what losing the state would do.
    if error > max(_SAME_SHAPE, min(_ROUGH, gap(run(tokens[:, _HALF:]), whole[:, _HALF:]) / 4)):
        raise StateBenchError(
            "the function does not stream: two pieces give other logits than the whole does. Its "
            "state must hold all that it needs, such as a convolution's last inputs."
        )
    is_fixed = size and size == _numbers_in(state)
    return Checked(fingerprint, size // len(tokens) if size and is_fixed else None)


def _probe(encoder: Encoder, task: Task) -> tuple[Int[np.ndarray, "2 T"], list[int]]:
    """Two programs with their answers, and the places of the first one's values."""
    (cell,) = spread(task_kinds(task)[:1], [0], [""], [8])
    rng = np.random.default_rng(0)
    encoded = [encoder.encode(draw_training_document(rng, cell, 0.0)) for _ in range(2)]
    tokens = np.stack([np.resize(each.tokens[-_LENGTH:], _LENGTH) for each in encoded])
    places = np.flatnonzero(encoded[0].is_value[-_LENGTH:])
    return tokens, [int(place) for place in places if place]


def _numbers_in(state: State) -> int | None:
    """None for a state that is not made of arrays, such as a library's cache."""
    leaves = [leaf for leaf in jax.tree.leaves(state) if not isinstance(leaf, int | float)]
    if not all(hasattr(leaf, "shape") for leaf in leaves):
        return None
    real = [leaf for leaf in leaves if "float" in str(leaf.dtype)]
    return sum(math.prod(leaf.shape) for leaf in real or leaves)
