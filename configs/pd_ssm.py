"""The stack of `gdn.py`, with the plug-in of `mixers/pd_ssm.py` in place of each GDN.

That layer does not learn at `tiny`. There the stack is a `local` layer and one wider PD-SSM, which
has gates for writing and reading.
"""

from pathlib import Path

from ml_collections import ConfigDict

from statebench_jax.config import mixer_config
from statebench_jax.config.baselines import with_aids, with_more_training, with_one_wide_layer

MIXERS = Path(__file__).parent / "mixers" / "pd_ssm.py"


def get_config(size: str = "tiny") -> ConfigDict:
    config = with_aids(mixer_config(f"{MIXERS}:PDSSM", size, name="pd_ssm"), size)
    config = with_one_wide_layer(config, size, f"{MIXERS}:GatedPDSSM")
    return with_more_training(config, size, steps=1400, short_steps=1200)
