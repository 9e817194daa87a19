"""Running cells as processes of their own, each on one chip and its share of the cores."""

import dataclasses
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from statebench_jax.display import say
from statebench_jax.errors import Interrupted, StateBenchError
from statebench_jax.storage import paths

_hidden: dict[str, str | None] = {}


class Command(NamedTuple):
    verb: str
    flags: Mapping[str, Any]  # by the names that the library gives them
    overrides: Mapping[str, Any] = {}

    def arguments(self) -> list[str]:
        named = {name.replace("_", "-"): value for name, value in self.flags.items()}
        named |= {f"config.{key}": value for key, value in self.overrides.items()}
        return [self.verb, *(f"--{name}={_typed(value)}" for name, value in named.items())]


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def shell_line(commands: Sequence[Command]) -> str:
    return " && ".join(shlex.join(["statebench-jax", *each.arguments()]) for each in commands)


def leave_chips_to_cells() -> None:
    """Keep this process on the CPU, since a chip serves one process. Call before JAX loads."""
    _hidden.setdefault("JAX_PLATFORMS", os.environ.get("JAX_PLATFORMS"))
    os.environ["JAX_PLATFORMS"] = "cpu"


def slot_environment(slot: int, slots: int) -> dict[str, str]:
    """What a cell runs with. A lone cell keeps every chip."""
    environment = {k: v for k, v in {**os.environ, **_hidden}.items() if v is not None}
    if slots == 1:
        return environment
    for name in ("CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"):
        chips = environment[name].split(",") if name in environment else list(range(slots))
        if chips != [""] and len(chips) < slots:
            raise StateBenchError(f"--jobs is {slots}, but {name} names only {len(chips)} chips.")
        environment[name] = str(chips[slot % len(chips)])
    alone = dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"), "1,1,1")
    return environment | alone | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "true"}


@dataclasses.dataclass
class _Running:
    name: str
    left: list[Command]
    log: Path
    process: subprocess.Popen[bytes] | None = None

    def start_next(self, slot: int, slots: int) -> None:
        program = [sys.executable, "-m", "statebench_jax.commands.cell", str(slot), str(slots)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*program, *self.left.pop(0).arguments()],
                env=slot_environment(slot, slots),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def failure(self, status: int) -> str:
        if status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        lines = self.log.read_text(errors="replace").strip().splitlines() or [f"status {status}"]
        ours = [line for line in lines if line.startswith(("error: ", "stopped"))]
        return (ours or lines)[-1].removeprefix("error: ")


def _stop(number: int, _: object) -> None:
    raise Interrupted("the cells have saved their work. Run the same command to resume.", number)


def run_processes(
    work: Mapping[str, Sequence[Command]], slots: int, logs: epath.Path
) -> Iterator[tuple[str, str | None]]:
    """Run each cell's commands in turn. As a cell ends, yields its name and why it failed."""
    waiting, running = list(work), dict[int, _Running]()
    paths.make_folder(logs)
    staging = paths.Staging(logs)
    try:
        before = signal.signal(signal.SIGTERM, _stop)
    except ValueError:  # not the main thread
        before = None
    try:
        while waiting or running:
            for slot in range(slots):
                if slot not in running and waiting:
                    name = waiting.pop(0)
                    say(f"start    {name}")
                    log = Path(staging.local) / f"{name}.txt"
                    log.write_bytes(b"")
                    running[slot] = _Running(name, list(work[name]), log)
                if not (cell := running.get(slot)):
                    continue
                status = cell.process.poll() if cell.process else 0
                if status == 0 and cell.left:
                    cell.start_next(slot, slots)
                elif status is not None:
                    del running[slot]
                    staging.upload()
                    yield cell.name, cell.failure(status) if status else None
            time.sleep(0.1)
    finally:
        alive = [cell.process for cell in running.values() if cell.process]
        for process in alive:
            process.terminate()
        for process in alive:
            process.wait()
        staging.close()
        if before is not None:
            signal.signal(signal.SIGTERM, before)
