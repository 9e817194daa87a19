"""The one stack that every model is: an embedding, a pattern of layers, and an output matrix."""

import math
from typing import TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from statebench_jax import sharding
from statebench_jax.config.schema import Model
from statebench_jax.models.layers import FeedForward, RMSNorm, take_places, weight_init
from statebench_jax.models.mixer import Mixer, State, compute_dtype

Params: TypeAlias = PyTree[Array]


class Layer(nn.Module):
    """A mixer and a feed-forward, each with a norm before and after, inside its residual branch."""

    config: Model
    mixer: type[Mixer]

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "B T D"],
        state: State,
        segment_ids: Int[Array, "B T"],
        places: Int[Array, "B Q"] | None,
    ) -> tuple[Float[Array, "B Q D"], State]:
        mixer = self.mixer(self.config, name="mixer")
        inputs = (RMSNorm(name="mixer_in")(x), state, segment_ids)
        if mixer.takes_places:
            y, state = mixer(*inputs, places=places)  # type: ignore[call-arg]
        else:
            y, state = mixer(*inputs)
            y = take_places(y, places)
        x = take_places(x, places) + RMSNorm(name="mixer_out")(y).astype(x.dtype)
        y = FeedForward(self.config, name="mlp")(RMSNorm(name="mlp_in")(x))
        return sharding.split_rows(x + RMSNorm(name="mlp_out")(y)), state


class Stack(nn.Module):
    """`apply({"params": params}, tokens, state, segment_ids)` gives logits and the next state."""

    config: Model
    mixers: tuple[type[Mixer], ...]

    @nn.nowrap
    def init_state(self, batch: int, max_tokens: int) -> tuple[State, ...]:
        return tuple(
            mixer(self.config, parent=None).init_state(batch, max_tokens) for mixer in self.mixers
        )

    @nn.nowrap
    def init_params(self, key: PRNGKeyArray) -> Params:
        return nn.unbox(self._init_with_axes(key))

    @nn.nowrap
    def abstract_params(self) -> Params:
        """Shapes, in boxes that name their logical axes. Nothing is allocated."""
        return jax.eval_shape(self._init_with_axes, jax.random.key(0))

    @nn.nowrap
    def count_params(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.abstract_params()))

    @nn.nowrap
    def _init_with_axes(self, key: PRNGKeyArray) -> Params:
        tokens = jnp.ones((1, 1), jnp.int32)
        return self.init(key, tokens, self.init_state(1, 1), tokens)["params"]

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "B T"],
        state: tuple[State, ...],
        segment_ids: Int[Array, "B T"],
        places: Int[Array, "B Q"] | None = None,
    ) -> tuple[Float[Array, "B Q vocab"], tuple[State, ...]]:
        """With `places`, logits come for those tokens alone, which spares the last layer's work."""
        config, dtype = self.config, compute_dtype(self.config)
        shape = (config.vocab_size, config.width)
        table = self.param("embedding", weight_init(config.init_std, ("vocab", "embed")), shape)
        x = RMSNorm(name="embedding_norm")(table[tokens] * math.sqrt(config.width)).astype(dtype)
        x = sharding.split_rows(x)

        layer = nn.remat(Layer) if config.remat else Layer
        states = []
        for index, (mixer, before) in enumerate(zip(self.mixers, state, strict=True)):
            wanted = places if index == len(self.mixers) - 1 else None
            x, after = layer(config, mixer, name=f"layer_{index}")(x, before, segment_ids, wanted)
            states.append(after)

        head = self.param("head", weight_init(config.init_std, ("embed", "vocab")), shape[::-1])
        x = RMSNorm(name="final_norm")(x)
        return jnp.matmul(x, head.astype(dtype), preferred_element_type=jnp.float32), tuple(states)
