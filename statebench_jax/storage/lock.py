"""One writer to a folder at a time, by a lock that a dead job cannot keep."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from statebench_jax.display import say
from statebench_jax.errors import StateBenchError
from statebench_jax.storage import paths

LEASE_SECONDS = 60.0  # a lease that is not renewed for this long has expired

_lost: set[epath.Path] = set()


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Make the folder and be its only writer."""
    with _system_lock(folder) or _lease(folder):
        yield


def check_held(folder: epath.Path) -> None:
    """A job that stalled for longer than its lease must not write over its successor."""
    if folder in _lost:
        raise StateBenchError(f"this job stalled, and another has taken over {folder}.")


def _busy(folder: epath.Path) -> StateBenchError:
    return StateBenchError(
        f"another job is writing to {folder}. Wait for it to end, or use another folder."
    )


def _system_lock(folder: epath.Path) -> contextlib.ExitStack | None:
    """The system frees this lock when its process dies. None where it offers no such lock."""
    if paths.is_remote(folder):
        return None
    held = contextlib.ExitStack()
    try:
        paths.make_folder(folder)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
        held.enter_context(filelock.FileLock(os.fspath(folder / ".lock"), blocking=False))
    except filelock.Timeout:
        raise _busy(folder) from None
    except NotImplementedError:  # as on Lustre that is mounted without flock
        return None
    except OSError as error:
        raise StateBenchError(
            f"cannot write to the folder {folder} ({error.strerror}). Use another folder."
        ) from None
    return held


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[None]:
    """A file that its holder keeps changing. Watching for a change needs no shared clock."""
    file, owner, beat = folder / ".lease", uuid.uuid4().hex.encode(), LEASE_SECONDS / 6
    if found := paths.read(file):
        say(f"Waiting up to {LEASE_SECONDS:.0f} s, to see whether the last job there still runs.")
    deadline = time.monotonic() + LEASE_SECONDS
    while found and time.monotonic() < deadline:
        time.sleep(beat / 5)
        before, found = found, paths.read(file)
        if found and found != before:
            raise _busy(folder)
    paths.write_whole(file, owner)
    time.sleep(beat / 5)  # of two jobs that wrote at once, only the later finds its own name
    if paths.read(file) != owner:
        raise _busy(folder)

    done = threading.Event()

    def renew() -> None:
        while not done.wait(beat):
            with contextlib.suppress(StateBenchError, OSError):  # the next renewal may get through
                if not paths.read(file).startswith(owner):
                    _lost.add(folder)
                    return
                paths.write_whole(file, owner + f" {time.time()}".encode())

    _lost.discard(folder)
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if paths.read(file).startswith(owner):
            file.unlink(missing_ok=True)
