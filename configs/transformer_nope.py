"""A transformer with no position encoding. At `tiny`, its first layer is a `local` one."""

from ml_collections import ConfigDict

from statebench_jax.config.baselines import with_aids, with_more_training
from statebench_jax.config.transformer import transformer_config


def get_config(size: str = "tiny") -> ConfigDict:
    config = transformer_config(size, name="transformer_nope")
    # Without positions it is right only at lengths that it has trained on for long.
    config = with_aids(config, size, local_first=True, short_assignments=64)
    return with_more_training(config, size, steps=1400, short_steps=1200)
