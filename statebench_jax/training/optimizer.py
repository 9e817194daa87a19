"""The optimizer and its rate: a warm-up, then periods that are constant and fall to zero."""

import dataclasses
from typing import Any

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
    """AdamW; with `muon_rate`, the layers' matrices take Muon's steps instead."""
    update: optax.GradientTransformation = optax.adamw(
        lambda step: learning_rate(config, step),
        b1=config.beta1,
        b2=config.beta2,
        weight_decay=config.weight_decay,
        # Decay would pull norms to zero, and A_log and dt_bias toward fast forgetting.
        mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
    )
    if config.muon_rate:
        its_own = dataclasses.replace(config, learning_rate=config.muon_rate)
        muon = optax.contrib.muon(
            lambda step: learning_rate(its_own, step),
            # Its weights shrink by the same share a step as the others.
            weight_decay=config.weight_decay * config.learning_rate / config.muon_rate,
        )
        update = optax.partition(
            {"adamw": update, "muon": muon}, lambda params: jax.tree.map_with_path(_owner, params)
        )
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), update)


def _owner(path: tuple[Any, ...], leaf: Float[Array, "..."]) -> str:
    is_matrix = path[-1].key == "kernel" and leaf.ndim == 2 and min(leaf.shape) > 1
    return "muon" if is_matrix else "adamw"
