"""The further aids that some baselines have at the size `tiny`. See `docs/baselines.md`.

Release 0.1 had none of them, so a run that it started goes without.
"""

from collections.abc import Mapping

from ml_collections import ConfigDict, FieldReference

from statebench_jax.config.sizes import (
    TINY_SHORT_STEPS,
    TINY_STEPS,
    changed_default,
    steps_by_level,
)

_MUON_RATE = 0.02
_WIDE = 128
_EASY_LEVELS = ("r-trivial", "aperiodic")


def with_aids(
    config: ConfigDict, size: str, *, local_first: bool = False, short_assignments: int = 16
) -> ConfigDict:
    """At `tiny`, add Muon and very short first programs to `config`. Other sizes stay as they are.

    `local_first` makes the first layer a `local` one. It is for a mixer with no convolution of its
    own, which is slow to learn to join a value to the name before it.
    """
    if size != "tiny":
        return config
    train, task = config.train, config.task
    train.muon_rate = changed_default(config, _MUON_RATE, {"0.1": train.muon_rate})
    task.short_assignments = changed_default(
        config, short_assignments, {"0.1": task.short_assignments}
    )
    if local_first:
        layers = config.model.layers
        config.model.layers = changed_default(config, ("local", *layers[1:]), {"0.1": layers})
    return config


def with_more_training(
    config: ConfigDict, size: str, *, steps: int, short_steps: int
) -> ConfigDict:
    """At `tiny`, ask for a value after every swap, and train for longer on the two easy levels."""
    if size != "tiny":
        return config

    def on_easy_levels(count: int, usual: Mapping[str, int]) -> FieldReference:
        longer = steps_by_level(config, {**usual, **dict.fromkeys(_EASY_LEVELS, count)})
        return changed_default(config, longer, {"0.1": steps_by_level(config, usual)})

    config.train.steps = on_easy_levels(steps, TINY_STEPS)
    config.task.short_steps = on_easy_levels(short_steps, TINY_SHORT_STEPS)
    config.task.reveal_rate = changed_default(config, 1.0, {"0.1": config.task.reveal_rate})
    return config


def with_one_wide_layer(config: ConfigDict, size: str, mixer: str) -> ConfigDict:
    """At `tiny`, a `local` layer and one wider layer of `mixer`, whose state is only a vector."""
    if size != "tiny":
        return config
    model = config.model
    model.layers = changed_default(config, ("local", mixer), {"0.1": model.layers})
    model.width = changed_default(config, _WIDE, {"0.1": model.width})
    return config
