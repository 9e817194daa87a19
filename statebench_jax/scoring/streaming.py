"""Running our models over long inputs: one compiled segment, with carried state."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from statebench_jax.cluster import sharding
from statebench_jax.models.mixer import State
from statebench_jax.models.stack import Params, Stack
from statebench_jax.scoring.answers import Continuation, Tokens

_SMALLEST_CACHE = 4096  # each size of cache is compiled for, and smaller ones would save little
_STATE_BYTES_PER_DEVICE = 2**28


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _split_state(model: Stack, state: State) -> State:
    return jax.tree.map(sharding.constrain, state, model.state_axes(state))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty(model: Stack, rows: int, capacity: int) -> State:
    return _split_state(model, model.init_state(rows, capacity))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _read(
    model: Stack, params: Params, state: State, tokens: Int[Array, "B T"], ids: Int[Array, "B T"]
) -> State:
    # The logits are dropped, so the compiler drops the last layer's outputs too. When that
    # layer is attention it only fills its cache, and reading takes linear time.
    return _split_state(model, model.apply({"params": params}, tokens, state, ids)[1])


@functools.partial(jax.jit, static_argnums=0)
def _continue(
    model: Stack, params: Params, state: State, tokens: Int[Array, "B A"], ids: Int[Array, "B A"]
) -> tuple[Int[Array, "B A"], Float[Array, "B A"]]:
    logits, _ = model.apply({"params": params}, tokens, state, ids)
    following = jnp.roll(tokens, -1, axis=1)[..., None]
    chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), following, axis=-1)[..., 0]
    # Whole on every device, so that every process can read them.
    return sharding.constrain(logits.argmax(axis=-1), ""), sharding.constrain(chosen, "")


class Streamer:
    """Reads prefixes once, and then scores any number of continuations of them."""

    def __init__(self, model: Stack, params: Params, mesh: sharding.AnyMesh, segment: int):
        self._model, self._params, self._mesh = model, params, mesh
        self._parts = sharding.shards(mesh, "tokens")
        self._segment = _round_up(segment, self._parts)

    def width(self, tokens: int) -> int:
        """Room for continuations of that many tokens. Each width is compiled for."""
        return _round_up(tokens, math.lcm(16, self._parts))

    def capacity(self, prefix_length: int, width: int) -> int:
        needed = _round_up(prefix_length, self._segment) + width
        return _round_up(max(_SMALLEST_CACHE, _power_of_two(needed)), self._parts)

    def abstract_state(self, rows: int, capacity: int) -> State:
        def place(leaf: jax.ShapeDtypeStruct, axes: str) -> jax.ShapeDtypeStruct:
            where = sharding.fitted(self._mesh, leaf.shape, axes.split())
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=where)

        state = jax.eval_shape(lambda: self._model.init_state(rows, capacity))
        return jax.tree.map(place, state, self._model.state_axes(state))

    def rows(self, wanted: int, capacity: int) -> int:
        """How many rows to run at once: a power of two on each device, if their state fits."""
        shards = sharding.shards(self._mesh, "batch")
        size = sharding.held_bytes(self.abstract_state(shards, capacity))
        each = _power_of_two(-(-wanted // shards))
        while each > 1 and each * size > _STATE_BYTES_PER_DEVICE:
            each //= 2
        return each * shards

    def read(self, prefixes: Sequence[Tokens], rows: int, capacity: int) -> State:
        with sharding.using(self._mesh):
            state = _empty(self._model, rows, capacity)
            for start in range(0, max(map(len, prefixes)), self._segment):
                pieces = [prefix[start : start + self._segment] for prefix in prefixes]
                state = _read(
                    self._model, self._params, state, *self.pad(pieces, rows, self._segment)
                )
        return state

    def continue_with(
        self, state: State, pieces: Sequence[Tokens], rows: int, width: int
    ) -> Continuation:
        """`state` is left as it is, so that it serves every continuation."""
        with sharding.using(self._mesh):
            outputs = _continue(self._model, self._params, state, *self.pad(pieces, rows, width))
        return Continuation(*jax.device_get(outputs))

    def pad(
        self, pieces: Sequence[Tokens], rows: int, width: int
    ) -> tuple[Int[Array, "B T"], Int[Array, "B T"]]:
        tokens, ids = np.zeros((2, rows, width), np.int32)
        for row, piece in enumerate(pieces):
            tokens[row, : len(piece)], ids[row, : len(piece)] = piece, 1
        by_row = sharding.named(self._mesh, "batch")
        return (
            jax.make_array_from_callback(tokens.shape, by_row, tokens.__getitem__),
            jax.make_array_from_callback(ids.shape, by_row, ids.__getitem__),
        )
