"""The stack of `gdn.py`, with the plug-in of `mixers/mamba2.py` in place of each GDN."""

from pathlib import Path

from ml_collections import ConfigDict

from statebench_jax.config import mixer_config
from statebench_jax.config.baselines import with_aids, with_more_training

MIXER = f"{Path(__file__).parent}/mixers/mamba2.py:Mamba2"


def get_config(size: str = "tiny") -> ConfigDict:
    config = with_aids(mixer_config(MIXER, size, name="mamba2"), size, short_assignments=32)
    return with_more_training(config, size, steps=800, short_steps=600)
