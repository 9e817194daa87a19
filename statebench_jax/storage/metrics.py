"""The training log: `metrics.jsonl` and TensorBoard events."""

import os

from etils import epath
from tensorboardX import SummaryWriter

from statebench_jax.storage import files


def read_metrics(folder: epath.Path) -> list[files.Record]:
    return files.read_lines(folder / "metrics.jsonl", required=("step",))


class MetricsLog:
    """Opened at the step where a run resumes, it drops what was logged after that step."""

    def __init__(self, folder: epath.Path, step: int):
        self._path = folder / "metrics.jsonl"
        files.write_lines(self._path, [row for row in read_metrics(folder) if row["step"] <= step])
        # An absolute path, since tensorboardX reads what stands before a colon as a protocol.
        self._events = SummaryWriter(os.path.abspath(folder / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        files.append_lines(self._path, [{"step": step, **values}])
        for name, value in values.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()

    def close(self) -> None:
        self._events.close()
