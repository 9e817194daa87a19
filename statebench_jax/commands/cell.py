"""`python -m statebench_jax.commands.cell SLOT SLOTS VERB …`: how a sweep starts each command."""

import ctypes
import os
import signal
import sys

from statebench_jax.commands.main import main

_PR_SET_PDEATHSIG = 1  # from prctl.h

if __name__ == "__main__":
    if sys.platform == "linux":  # take a share of the cores, and end when the sweep does
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        slot, slots = map(int, sys.argv[1:3])
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[slot::slots] or cores)
    sys.exit(main(sys.argv[3:]))
