"""AdamW, and its learning rate: a warm-up, then periods that are constant and fall to zero."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from statebench_jax.config.schema import Train


def learning_rate(config: Train, step: Int[Array, ""]) -> Float[Array, ""]:
    """The rate of the update that follows `step` earlier ones."""
    period = max(config.steps, 1) / config.periods
    left = period - step % period
    falling = left / max(config.decay_fraction * period, 1e-9)
    rising = (step + 1) / max(config.warmup_steps, 1)
    return config.learning_rate * jnp.minimum(1.0, jnp.minimum(rising, falling))


def make_optimizer(config: Train) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        optax.adamw(
            lambda step: learning_rate(config, step),
            b1=config.beta1,
            b2=config.beta2,
            weight_decay=config.weight_decay,
            # Decay would pull norms to zero, and A_log and dt_bias toward fast forgetting.
            mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
        ),
    )
