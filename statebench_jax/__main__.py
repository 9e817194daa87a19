"""`statebench-jax VERB` and `python -m statebench_jax VERB`"""

import sys

from statebench_jax.commands.main import main

if __name__ == "__main__":
    sys.exit(main())
