"""The gated attention mixer, with RoPE or with no positions."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from statebench_jax import ops
from statebench_jax.models.layers import RMSNorm, linear, take_places
from statebench_jax.models.mixer import Mixer, compute_dtype


class AttentionState(NamedTuple):
    keys: Float[Array, "B H S D"]
    values: Float[Array, "B H S D"]
    documents: Int[Array, "B S"]  # each slot's document, counted from 1; 0 if padding or empty
    filled: Int[Array, ""]  # slots used, padding included
    document: Int[Array, " B"]
    position: Int[Array, " B"]  # tokens so far in that document
    segment_id: Int[Array, " B"]


class Attention(Mixer):
    takes_places: ClassVar[bool] = True

    def init_state(self, batch: int, max_tokens: int) -> AttentionState:
        config = self.config
        shape = (batch, config.attention_heads, max_tokens, config.attention_head_dim)
        return AttentionState(
            keys=jnp.zeros(shape, compute_dtype(config)),
            values=jnp.zeros(shape, compute_dtype(config)),
            documents=jnp.zeros((batch, max_tokens), jnp.int32),
            filled=jnp.zeros((), jnp.int32),
            document=jnp.ones(batch, jnp.int32),
            position=jnp.zeros(batch, jnp.int32),
            segment_id=jnp.zeros(batch, jnp.int32),
        )

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B T D"],
        state: AttentionState,
        segment_ids: Int[Array, "B T"],
        places: Int[Array, "B Q"] | None = None,
    ) -> tuple[Float[Array, "B Q D"], AttentionState]:
        config, heads, dim = (
            self.config,
            self.config.attention_heads,
            self.config.attention_head_dim,
        )
        real = segment_ids != 0
        starts = ops.segment_starts(segment_ids, state.segment_id)
        counted = state.document[:, None] + jnp.cumsum(starts, axis=1, dtype=jnp.int32)
        documents = jnp.where(real, counted, 0)
        seen = state.position[:, None] + jnp.cumsum(real, axis=1, dtype=jnp.int32)
        seen -= jax.lax.cummax(jnp.where(starts, seen - 1, 0), axis=1)
        slots = jnp.broadcast_to(state.filled + jnp.arange(x.shape[1]), x.shape[:2])

        def project(name: str, x: Float[Array, "B _ D"]) -> Float[Array, "B _ H d"]:
            out = linear(config, heads * dim, ("embed", "heads"), name)(x)
            return out.reshape(*x.shape[:2], heads, dim)

        asking = take_places(x, places)
        q = RMSNorm(name="q_norm")(project("q", asking))
        k = RMSNorm(name="k_norm")(project("k", x))
        if config.rope_theta:
            q = ops.rotate(q, take_places(seen - 1, places), config.rope_theta)
            k = ops.rotate(k, seen - 1, config.rope_theta)

        def append(cache: Array, new: Array, axis: int) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(cache, new, state.filled, axis)

        state = AttentionState(
            keys=append(state.keys, k.swapaxes(1, 2), 2),
            values=append(state.values, project("v", x).swapaxes(1, 2), 2),
            documents=append(state.documents, documents, 1),
            filled=state.filled + x.shape[1],
            document=counted[:, -1],
            position=seen[:, -1],
            segment_id=ops.last_segment_id(segment_ids, state.segment_id),
        )
        out = ops.blockwise_attention(
            q.swapaxes(1, 2) * dim**-0.5,
            state.keys,
            state.values,
            take_places(documents, places),
            state.documents,
            take_places(slots, places),
        )
        out = out.swapaxes(1, 2) * nn.sigmoid(project("gate", asking))
        y = linear(config, config.width, ("heads", "embed"), "out")(out.reshape(*out.shape[:2], -1))
        # An overfull cache would overwrite its own end, so make the outputs unusable.
        return jnp.where(state.filled <= state.documents.shape[1], y, jnp.nan), state
