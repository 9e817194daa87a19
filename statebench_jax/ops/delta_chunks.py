"""The gated delta rule's algebra within a chunk of C tokens.

Write the recurrence as S_t = α_t S_{t-1} + k_t u_tᵀ, where u_t = β_t (v_t − α_t S_{t-1}ᵀ k_t) is
what token t really writes. Within a chunk the rows u_t solve a unit lower triangular system whose
right side is linear in the state S at the chunk's start. So the writes, the outputs and the state
at the chunk's end are each an affine function of S, made of matrix products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# exp of this is exactly zero even in float64, and unlike -inf it can be multiplied by zero.
_FORGOTTEN = -1000.0


def matmul(a: Float[Array, "... I J"], b: Float[Array, "... J L"]) -> Float[Array, "... I L"]:
    """A product at full precision: a TPU's or GPU's default lets the state drift."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


@jax.custom_jvp
def unit_lower_inverse(lower: Float[Array, "... C C"]) -> Float[Array, "... C C"]:
    """(I + lower)⁻¹ for a strictly lower triangular matrix, by block substitution.

    Each round joins pairs of inverted diagonal blocks. A power series needs no more products,
    but its terms grow past 1e20 when one key repeats with β near 2.
    """
    size = lower.shape[-1]
    row, column = np.indices((size, size))

    def joining(block: int) -> Float[Array, "... C C"]:
        pair = (row // block == column // block + 1) & (column // block % 2 == 0)
        return jnp.where(pair, lower, 0)

    inverse = jnp.eye(size, dtype=lower.dtype) - joining(1)
    block = 2
    while block < size:
        inverse -= matmul(matmul(inverse, joining(block)), inverse)
        block *= 2
    return inverse


@unit_lower_inverse.defjvp
def _unit_lower_inverse_jvp(
    primals: tuple[Float[Array, "... C C"]], tangents: tuple[Float[Array, "... C C"]]
) -> tuple[Float[Array, "... C C"], Float[Array, "... C C"]]:
    inverse = unit_lower_inverse(primals[0])
    return inverse, -matmul(matmul(inverse, tangents[0]), inverse)


def decay_between(log_decay: Float[Array, "... C"]) -> Float[Array, "... C C"]:
    """Share of what token j wrote that is left at token i; zero where j > i."""
    size = log_decay.shape[-1]
    upto = np.tri(size, dtype=bool)
    # Sum each span itself. A difference of running sums would lose the small decays that
    # follow a large one, and would overflow exp above the diagonal.
    spans = upto[:, None, :] & ~upto[None, :, :]
    gap = matmul(log_decay, jnp.asarray(spans.reshape(-1, size).T, log_decay.dtype))
    return jnp.where(upto, jnp.exp(gap.reshape(*log_decay.shape, size)), 0)


class Chunk(NamedTuple):
    """All that can be known of a chunk without the state S at its start."""

    solve: Float[Array, "... C C"]  # writes = solve @ (values - keys_in @ S)
    values: Float[Array, "... C V"]
    keys_in: Float[Array, "... C K"]  # keys and queries, decayed since the chunk's start
    queries_in: Float[Array, "... C K"]
    reads: Float[Array, "... C C"]  # how much of each write a query reads
    keys_out: Float[Array, "... C K"]  # keys, decayed until the chunk's end
    decay: Float[Array, "... 1 1"]  # over the whole chunk


def prepare(
    q: Float[Array, "... C K"],
    k: Float[Array, "... C K"],
    v: Float[Array, "... C V"],
    log_decay: Float[Array, "... C"],
    beta: Float[Array, "... C"],
) -> Chunk:
    size = q.shape[-2]
    log_decay = jnp.maximum(log_decay, _FORGOTTEN)
    between = decay_between(log_decay)
    since_start = jnp.exp(log_decay[..., :1, None]) * between[..., :, :1]
    overlap = beta[..., :, None] * between * matmul(k, k.mT)
    inverse = unit_lower_inverse(jnp.where(np.tri(size, k=-1, dtype=bool), overlap, 0))
    return Chunk(
        solve=inverse * beta[..., None, :],
        values=v,
        keys_in=since_start * k,
        queries_in=since_start * q,
        reads=between * matmul(q, k.mT),
        keys_out=between[..., -1, :, None] * k,
        decay=since_start[..., -1:, :],
    )


def advance(
    chunk: Chunk, state: Float[Array, "... K V"]
) -> tuple[Float[Array, "... K V"], Float[Array, "... C V"]]:
    """The state at the chunk's end, and the chunk's outputs."""
    writes = matmul(chunk.solve, chunk.values - matmul(chunk.keys_in, state))
    out = matmul(chunk.queries_in, state) + matmul(chunk.reads, writes)
    return chunk.decay * state + matmul(chunk.keys_out.mT, writes), out


class Affine(NamedTuple):
    """The map S ↦ matrix @ S + offset."""

    matrix: Float[Array, "... K K"]
    offset: Float[Array, "... K V"]


def as_affine(chunk: Chunk) -> Affine:
    """What the chunk does to the state."""
    spread = matmul(chunk.keys_out.mT, chunk.solve)
    identity = jnp.eye(chunk.keys_in.shape[-1], dtype=spread.dtype)
    return Affine(
        chunk.decay * identity - matmul(spread, chunk.keys_in), matmul(spread, chunk.values)
    )


def compose(first: Affine, second: Affine) -> Affine:
    return Affine(
        matmul(second.matrix, first.matrix), matmul(second.matrix, first.offset) + second.offset
    )
