"""What the configs of the two transformers share."""

from ml_collections import ConfigDict

from statebench_jax.config.sizes import base_config

_DEPTH = {"tiny": 3, "small": 4, "paper": 10}


def transformer_config(size: str, *, name: str) -> ConfigDict:
    """A stack of attention layers, with no position encoding and none of the further aids."""
    config = base_config(size)
    config.name = name
    config.model.layers = ("attention",) * _DEPTH[size]
    if size == "paper":
        config.train.steps = 7451
    else:
        # Attention takes quadratic time: 64,000 assignments would take hours on a CPU.
        config.eval.lengths = tuple(n for n in config.eval.lengths if n <= 4096)
    return config
