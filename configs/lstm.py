"""The stack of `gdn.py`, with the plug-in of `mixers/lstm.py` in place of each GDN."""

from pathlib import Path

from ml_collections import ConfigDict

import statebench_jax as sb

LSTM = f"{Path(__file__).parent / 'mixers' / 'lstm.py'}:LSTM"


def get_config(size: str = "tiny") -> ConfigDict:
    config = sb.get_config(f"gdn:{size}")
    config.name = "lstm"
    config.model.layers = (LSTM,) * len(config.model.layers)
    return config
