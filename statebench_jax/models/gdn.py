"""The gated DeltaNet mixer."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from statebench_jax import ops
from statebench_jax.models.layers import RMSNorm, linear, weight_init
from statebench_jax.models.mixer import Mixer


class GdnState(NamedTuple):
    memory: Float[Array, "B H K V"]
    taps: tuple[Float[Array, "B W-1 _"], ...]  # the convolutions' last inputs, for q, k and v
    segment_id: Int[Array, " B"]


def _unit(x: Float[Array, "... K"]) -> Float[Array, "... K"]:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6)


class GatedDeltaNet(Mixer):
    """Projections run in the compute dtype. From the convolutions to the state, all is float32."""

    @property
    def _head_dims(self) -> tuple[int, int, int]:
        return self.config.gdn_key_dim, self.config.gdn_key_dim, self.config.gdn_value_dim

    def init_state(self, batch: int, max_tokens: int) -> GdnState:
        heads, history = self.config.gdn_heads, self.config.conv_width - 1
        return GdnState(
            jnp.zeros((batch, heads, *self._head_dims[1:]), jnp.float32),
            tuple(jnp.zeros((batch, history, heads * dim), jnp.float32) for dim in self._head_dims),
            jnp.zeros(batch, jnp.int32),
        )

    @nn.compact
    def __call__(
        self, x: Float[Array, "B T D"], state: GdnState, segment_ids: Int[Array, "B T"]
    ) -> tuple[Float[Array, "B T D"], GdnState]:
        config, heads = self.config, self.config.gdn_heads
        starts = ops.segment_starts(segment_ids, state.segment_id)

        def project(name: str, features: int) -> Float[Array, "B T F"]:
            return linear(config, features, ("embed", "heads"), name)(x).astype(jnp.float32)

        mixed, taps = [], []
        for name, dim, earlier in zip("qkv", self._head_dims, state.taps, strict=True):
            shape = (config.conv_width, heads * dim)
            kernel = self.param(
                f"{name}_conv", weight_init(config.conv_init_std, (None, "heads")), shape
            )
            out, kept = ops.causal_convolution(
                project(name, heads * dim), kernel, earlier, segment_ids != 0, starts
            )
            mixed.append(nn.silu(out).reshape(*x.shape[:2], heads, dim))
            taps.append(kept)
        q, k, v = mixed

        beta = nn.sigmoid(project("b", heads)) * (2 if config.negative_eigenvalues else 1)
        rate = jnp.exp(self.param("A_log", self._init_a_log))
        step = nn.softplus(project("a", heads) + self.param("dt_bias", self._init_dt_bias))
        out, memory = ops.gated_delta_rule(
            _unit(q) * config.gdn_key_dim**-0.5,
            _unit(k),
            v,
            # A document may start with this call, which the rule cannot see from its ids.
            log_decay=jnp.where(starts[..., None], -jnp.inf, -rate * step),
            beta=beta,
            initial_state=state.memory,
            segment_ids=(segment_ids != 0).astype(jnp.int32),
            method=config.delta_method,
            chunk_size=config.chunk_size or None,
        )

        out = RMSNorm(1e-5, name="out_norm")(out).reshape(*x.shape[:2], -1)
        out = out * nn.silu(project("gate", out.shape[-1]))
        y = linear(config, config.width, ("heads", "embed"), "out")(out)
        return y, GdnState(memory, tuple(taps), ops.last_segment_id(segment_ids, state.segment_id))

    def _init_a_log(self, key: PRNGKeyArray) -> Float[Array, " H"]:
        shape = (self.config.gdn_heads,)
        if self.config.slow_decay:
            return jnp.zeros(shape, jnp.float32)
        return jnp.log(jax.random.uniform(key, shape, jnp.float32, 1e-6, 16))

    def _init_dt_bias(self, key: PRNGKeyArray) -> Float[Array, " H"]:
        low, high = np.log([0.001, 0.02 if self.config.slow_decay else 0.1])
        step = jnp.exp(jax.random.uniform(key, (self.config.gdn_heads,), jnp.float32, low, high))
        return jnp.log(jnp.expm1(step))  # the inverse of softplus
