"""The consistency loss: inputs that leave the task in one state should leave the model in one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from statebench_jax.data.pairs import PADDING
from statebench_jax.models.mixer import State
from statebench_jax.models.stack import Params, Stack

_LEAST_SPREAD = 1e-6


def memories(model: Stack, state: State) -> list[list[Float[Array, "B N"]]]:
    """Each layer's arrays of a fixed size. A cache grows with its input, so it never compares."""
    short, long = (jax.eval_shape(lambda n=n: model.init_state(1, n)) for n in (1, 4096))

    def fixed(*trees: State) -> list[Float[Array, "B N"]]:
        return [
            x.reshape(len(x), -1)
            for x, before, after in zip(*map(jax.tree.leaves, trees), strict=True)
            if x.size and jnp.issubdtype(x.dtype, jnp.inexact) and before.shape == after.shape
        ]

    return list(map(fixed, state, short, long))


def gaps(firsts: Float[Array, "P N"], twins: Float[Array, "P N"]) -> Float[Array, " P"]:
    """Each pair's distance, over that between unrelated states.

    It is not squared, so its gradient does not fade as it nears zero. Scaling the whole array does
    not lower it, but shrinking a part that drifts beside one that does not will.
    """
    spread = jnp.abs(firsts - jnp.roll(firsts, 1, axis=0)).mean()
    return jnp.abs(firsts - twins).mean(axis=1) / (spread + _LEAST_SPREAD)


def inconsistency(params: Params, model: Stack, pairs: Int[Array, "... 2 T"]) -> Float[Array, ""]:
    """The mean gap of a pair, summed over the arrays of the state."""
    rows = pairs.reshape(-1, pairs.shape[-1])
    tokens, segment_ids = jnp.maximum(rows, 0), (rows != PADDING).astype(jnp.int32)
    _, state = model.apply({"params": params}, tokens, model.init_state(*rows.shape), segment_ids)
    arrays = [x for layer in memories(model, state) for x in layer]
    return sum((gaps(x[::2], x[1::2]).mean() for x in arrays), jnp.zeros(()))
