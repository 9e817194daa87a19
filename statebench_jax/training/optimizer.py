"""The optimizer and its rate: a warm-up, then periods that are constant and fall to zero."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from statebench_jax.config.schema import Train
from statebench_jax.training.spikes import skip_spikes


def learning_rate(config: Train, step: Int[Array, ""]) -> Float[Array, ""]:
    """The rate of the update that follows `step` earlier ones."""
    period = max(config.steps, 1) / config.periods
    left = period - step % period
    falling = left / max(config.decay_fraction * period, 1e-9)
    if config.decay_power != 1:
        falling = jnp.minimum(falling, 1.0) ** config.decay_power
    rising = (step + 1) / max(config.warmup_steps, 1)
    return config.learning_rate * jnp.minimum(1.0, jnp.minimum(rising, falling))


def make_optimizer(config: Train) -> optax.GradientTransformationExtraArgs:
    """AdamW; with `muon_rate`, the layers' matrices take Muon's steps instead.

    Give its `update` the step's loss as `value`, by which it may skip the step.
    """
    update: optax.GradientTransformation = optax.adamw(
        lambda step: learning_rate(config, step),
        b1=config.beta1,
        b2=config.beta2,
        weight_decay=config.weight_decay,
        mask=functools.partial(jax.tree.map_with_path, functools.partial(_decays, config)),
    )
    if config.muon_rate:
        muon_config = dataclasses.replace(config, learning_rate=config.muon_rate)
        muon = optax.contrib.muon(
            lambda step: learning_rate(muon_config, step),
            # Its weights shrink by the same share a step as the others.
            weight_decay=config.weight_decay * config.learning_rate / config.muon_rate,
        )
        update = optax.partition(
            {"adamw": update, "muon": muon}, lambda params: jax.tree.map_with_path(_owner, params)
        )
    clipped = optax.chain(optax.clip_by_global_norm(config.clip_norm), update)
    if config.skip_deviations:
        return skip_spikes(clipped, config.skip_deviations, config.skip_window)
    return clipped


def _decays(config: Train, path: tuple[Any, ...], leaf: Float[Array, "..."]) -> bool:
    if config.weight_decay_on == "all-but-embedding":
        return path[0].key != "embedding"
    # Decay pulls norms to zero, and A_log and dt_bias toward fast forgetting.
    return leaf.ndim > 1


def _owner(path: tuple[Any, ...], leaf: Float[Array, "..."]) -> str:
    is_matrix = path[-1].key == "kernel" and leaf.ndim == 2 and min(leaf.shape) > 1
    return "muon" if is_matrix else "adamw"
