"""Giving models equal numbers of parameters, by the width of their feed-forwards."""

import dataclasses
from collections.abc import Mapping

from statebench_jax.config.schema import Model
from statebench_jax.errors import StateBenchError
from statebench_jax.models.plugins import Plugin, build_model

_counts: dict[tuple[Model, tuple[str, ...]], int] = {}


def count_without_vocabulary(config: Model, plugins: Mapping[str, Plugin]) -> int:
    """All parameters but the embedding and the output matrix."""
    key = config, tuple(plugin.source for plugin in plugins.values())
    if key not in _counts:
        model = build_model(dataclasses.replace(config, vocab_size=1), plugins, "cpu")
        _counts[key] = model.count_params() - 2 * config.width
    return _counts[key]


def matching_mlp_width(config: Model, plugins: Mapping[str, Plugin], target: int) -> int:
    """The multiple of 4 that brings `count_without_vocabulary` nearest to `target`."""
    each = 3 * config.width * len(config.layers)  # for one more unit of SwiGLU
    rest = count_without_vocabulary(config, plugins) - each * config.mlp_width
    width = 4 * round((target - rest) / each / 4)
    if width < 4:
        raise StateBenchError(
            f"the layers {', '.join(config.layers)} have {rest:,} parameters with no feed-forward, "
            f"so they cannot be matched to {target:,}. Match to a larger config."
        )
    return width
