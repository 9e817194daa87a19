"""Results say when a model is rounded, so `model.rounding` must not pass without effect."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from statebench_jax.errors import StateBenchError
from statebench_jax.models.stack import Stack


def check_rounding(model: Stack) -> None:
    if model.config.rounding and _operations(model) == _operations(model.unrounded()):
        raise StateBenchError(
            "model.rounding changes nothing in this model. It needs a gdn layer, or a plug-in "
            "that calls write_gate or written. Use --config.model.rounding=false"
        )


def _operations(model: Stack) -> str:
    """The program that scores one token, with nothing compiled."""
    tokens = jnp.ones((1, 1), jnp.int32)
    variables = {"params": nn.unbox(model.abstract_params())}
    return str(jax.make_jaxpr(model.apply)(variables, tokens, model.init_state(1, 1), tokens))
