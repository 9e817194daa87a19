"""Another program, spoken to a line at a time, which cannot hang this one or outlive it."""

import contextlib
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from statebench_jax.errors import StateBenchError

# Its input closes when this process ends, even by SIGKILL. It then ends the program's group.
_KEEPER = ("/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"')


class LineProcess:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ):
        self._name, self._lines = name, queue.SimpleQueue[str | None]()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise StateBenchError(f"cannot start {name}, {command[0]}: {error.strerror}.") from None
        self._keeper = subprocess.Popen(
            [*_KEEPER, str(self._process.pid)], stdin=subprocess.PIPE, start_new_session=True
        )
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self._lines.put(line.decode(errors="replace").strip())
        self._lines.put(None)

    def ask(self, text: str, seconds: float) -> Iterator[str]:
        """Send `text`, and give the lines that follow. The caller stops at the one it awaits."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # its output ends too, which is reported below
            self._process.stdin.write(f"{text}\n".encode())
            self._process.stdin.flush()
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                if (line := self._lines.get(timeout=left)) is None:
                    raise self._ended("died")
                yield line
        raise self._ended(f"did not answer in {seconds:g} s (see --patience), and was ended")

    def _ended(self, how: str) -> StateBenchError:
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines()
        self.close()
        last = f" Its last words: {said[-1][:300]}" if said else ""
        return StateBenchError(f"{self._name} {how}. Run the same command to resume.{last}")

    def close(self) -> None:
        if self._process.returncode is not None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._keeper.kill()
        for process in (self._keeper, self._process):
            process.wait()
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()  # type: ignore[union-attr]
        self._errors.close()
