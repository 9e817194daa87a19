"""The stack of `gdn.py`, with the plug-in of `mixers/mamba2.py` in place of each GDN."""

from pathlib import Path

from ml_collections import ConfigDict

from statebench_jax.config import mixer_config


def get_config(size: str = "tiny") -> ConfigDict:
    return mixer_config(f"{Path(__file__).parent}/mixers/mamba2.py:Mamba2", size, name="mamba2")
