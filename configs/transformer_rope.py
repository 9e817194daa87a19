"""A transformer with rotary positions. At `tiny`, its first layer is a `local` one."""

from ml_collections import ConfigDict

from statebench_jax.config.baselines import with_aids, with_more_training
from statebench_jax.config.transformer import transformer_config


def get_config(size: str = "tiny") -> ConfigDict:
    config = transformer_config(size, name="transformer_rope")
    config.model.rope_theta = 500_000.0
    config = with_aids(config, size, local_first=True, short_assignments=32)
    return with_more_training(config, size, steps=800, short_steps=600)
