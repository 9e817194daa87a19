"""`python -m statebench_jax.train --config=configs/hybrid.py`"""

import sys

from statebench_jax.commands.main import run_verb

if __name__ == "__main__":
    sys.exit(run_verb("train", sys.argv[1:], program="python -m statebench_jax.train"))
