"""GDN±: gated DeltaNet layers alone, with negative eigenvalues allowed."""

from ml_collections import ConfigDict

from statebench_jax.config import base_config

DEPTH = {"tiny": 3, "small": 4, "paper": 10}


def get_config(size: str = "tiny") -> ConfigDict:
    config = base_config(size)
    config.name = "gdn"
    config.model.layers = ("gdn",) * DEPTH[size]
    if size == "paper":
        config.train.steps = 8211
    return config
