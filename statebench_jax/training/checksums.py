"""Checksums of arrays where they lie. Integer sums wrap round exactly, so every mesh agrees."""

import hashlib
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, UInt32


class _Sums(NamedTuple):
    plain: UInt32[Array, ""]
    placed: UInt32[Array, ""]


def checksum(tree: PyTree[Array]) -> str:
    """It depends on every value and on its place, so it notices swapped or negated values too."""
    return _shortened([sums.placed for sums in _sums_of_each(tree)])


def plain_checksum(tree: PyTree[Array]) -> str:
    """That of release 0.1: a sum of each array's bits, blind to their order."""
    return _shortened([sums.plain for sums in _sums_of_each(tree)])


def both_checksums(tree: PyTree[Array]) -> tuple[str, str]:
    """`plain_checksum` and `checksum`, from one pass over the arrays."""
    sums = _sums_of_each(tree)
    return _shortened([each.plain for each in sums]), _shortened([each.placed for each in sums])


def _sums_of_each(tree: PyTree[Array]) -> list[_Sums]:
    """Each is awaited: CPU devices can deadlock when many programs with collectives are queued."""
    return [jax.block_until_ready(_sums(leaf)) for leaf in jax.tree.leaves(tree)]


def _shortened(sums: list[UInt32[Array, ""]]) -> str:
    totals = [int(total) for total in jax.device_get(sums)]
    return hashlib.sha256(json.dumps(totals).encode()).hexdigest()[:16]


def _bits(leaf: Array) -> UInt32[Array, "..."]:
    if leaf.dtype.itemsize != 4:
        leaf = leaf.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(leaf, jnp.uint32)


def _scrambled(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """One to one, and each bit of `x` affects all of the result's. The constants are Murmur3's."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


@jax.jit
def _sums(leaf: Array) -> _Sums:
    """An array at a time, so that the many of one shape are compiled for once."""
    # Counted axis by axis, since flattening an array that is split would gather it.
    place = jnp.uint32(0)
    for axis, size in enumerate(leaf.shape):
        place = place * size + jax.lax.broadcasted_iota(jnp.uint32, leaf.shape, axis)
    bits = _bits(leaf)
    placed = _scrambled(bits + place * jnp.uint32(0x9E3779B9))
    return _Sums(jnp.sum(bits, dtype=jnp.uint32), jnp.sum(placed, dtype=jnp.uint32))
