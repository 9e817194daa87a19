"""Reflections: a learned first state, which each token turns by a few delta steps.

Nothing decays. A step with β = 0 leaves the state alone, one with β = 1 overwrites along its key,
and one with β = 2 reflects. See `docs/mixers.md`.
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from statebench_jax import ops
from statebench_jax.models.gates import write_gate
from statebench_jax.models.layers import RMSNorm, linear
from statebench_jax.models.mixer import Mixer

# How far the state is from the first one, and the segment id.
State = tuple[Float[Array, "B H K V"], Int[Array, " B"]]
_FIRST_DEVIATION = 0.3


class Reflections(Mixer):
    steps: int = 2
    gate_bias: float = 0.0  # of β's logit, which starts there for every token
    first_state: bool = True  # whether it is learned, or zero
    addressed: bool = True  # whether a token writes a value and has a query of its own
    rounded_form: ClassVar[str | None] = ""

    def init_state(self, batch: int, max_tokens: int) -> State:
        self.check_option("steps", 1)
        config = self.config
        shape = (batch, config.gdn_heads, config.gdn_key_dim, config.gdn_value_dim)
        return jnp.zeros(shape), jnp.zeros(batch, jnp.int32)

    @nn.compact
    def __call__(
        self, x: Float[Array, "B T D"], state: State, segment_ids: Int[Array, "B T"]
    ) -> tuple[Float[Array, "B T D"], State]:
        config, steps, (change, last_id) = self.config, self.steps, state
        (batch, heads, key_dim, value_dim), length = change.shape, x.shape[1]

        def project(name: str, count: int, size: int) -> Float[Array, "B T*count H size"]:
            """All but the keys start at zero."""
            init = None if name == "k" else nn.initializers.zeros
            layer = linear(config, count * heads * size, ("embed", None), name, init)
            return layer(x).astype(jnp.float32).reshape(batch, length * count, heads, size)

        first = jnp.zeros_like(change[0])
        if self.first_state:
            first = self.param("first", nn.initializers.normal(_FIRST_DEVIATION), first.shape)
        q = self.param("query", nn.initializers.normal(1.0), (heads, key_dim))
        q, k = jnp.broadcast_to(q, (batch, length, *q.shape)), project("k", steps, key_dim)
        # The usual epsilon would leave a key short, and each reflection would shrink the state.
        k *= jax.lax.rsqrt(jnp.maximum(jnp.sum(k * k, axis=-1, keepdims=True), 1e-12))
        beta = write_gate(config, project("b", steps, 1)[..., 0] + self.gate_bias)
        # Where the state takes a delta step towards 0, its change takes one towards this.
        v = -jnp.einsum("bthk,hkv->bthv", k, first)
        if self.addressed:
            strength = 2 - beta[..., None] if config.silent_reflections else 1
            q, v = q + project("q", 1, key_dim), v + strength * project("v", steps, value_dim)

        by_token = beta.reshape(batch, length, -1)
        self.show_gates(jnp.zeros_like(by_token), by_token)
        self.show_keys(k.reshape(*by_token.shape, key_dim), by_token)
        starts = ops.segment_starts(segment_ids, last_id)
        is_first_step = jnp.arange(length * steps) % steps == 0
        forgets = starts.repeat(steps, axis=1) & is_first_step
        out, change = ops.gated_delta_rule(
            q.repeat(steps, axis=1),
            k,
            v,
            jnp.where(forgets[..., None], -jnp.inf, jnp.zeros_like(beta)),
            beta,
            initial_state=change,
            segment_ids=(segment_ids != 0).astype(jnp.int32).repeat(steps, axis=1),
            method=config.delta_method,
            precision=config.delta_precision,
            chunk_size=config.chunk_size or None,
        )
        out = out[:, steps - 1 :: steps] + jnp.einsum("bthk,hkv->bthv", q, first)
        out = RMSNorm(1e-5, name="out_norm")(out).reshape(batch, length, -1)
        y = linear(config, config.width, (None, "embed"), "out")(out)
        return y, (change, ops.last_segment_id(segment_ids, last_id))
