"""The stack of `gdn.py`, with the plug-in of `mixers/mamba3.py` in place of each GDN.

At `tiny`, the first layer is a `local` one.
"""

from pathlib import Path

from ml_collections import ConfigDict

from statebench_jax.config import mixer_config
from statebench_jax.config.baselines import with_aids, with_more_training

MIXER = f"{Path(__file__).parent}/mixers/mamba3.py:Mamba3"


def get_config(size: str = "tiny") -> ConfigDict:
    config = mixer_config(MIXER, size, name="mamba3")
    config = with_aids(config, size, local_first=True, short_assignments=32)
    return with_more_training(config, size, steps=800, short_steps=600)
