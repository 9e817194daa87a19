"""The command, which can write only small files once the save of step 8 has begun."""

import resource
import sys

from statebench_jax.commands.main import main


def limit_at_mkdir(event, arguments):
    if event == "os.mkdir" and "checkpoints/8." in str(arguments[0]):
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # the limit would cut it short
    sys.addaudithook(limit_at_mkdir)
    sys.exit(main())
