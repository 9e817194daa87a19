"""GDN+: β stays below 1, so no eigenvalue is negative and no step can reflect the state."""

from ml_collections import ConfigDict

import statebench_jax as sb


def get_config(size: str = "tiny") -> ConfigDict:
    config = sb.get_config(f"gdn:{size}")
    config.name = "gdn_positive"
    config.model.negative_eigenvalues = False
    return config
