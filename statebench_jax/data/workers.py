"""What a worker process does first."""

import multiprocessing
import os
import signal
import threading


def start_worker(*_: object) -> None:
    # A terminal or a scheduler signals every process, but the parent must finish before they stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
