"""The training log: `metrics.jsonl` and TensorBoard events."""

from etils import epath

from statebench_jax.storage import files, paths


def read_metrics(folder: epath.Path) -> list[files.Record]:
    return files.read_lines(folder / "metrics.jsonl", required=("step",))


class MetricsLog:
    """Opened at the step where a run resumes, it drops what was logged after that step."""

    def __init__(self, folder: epath.Path, step: int):
        from tensorboardX import SummaryWriter  # it takes seconds where torch is installed

        kept = [row for row in read_metrics(folder) if row["step"] <= step]
        self._lines = files.LineFile(folder / "metrics.jsonl", kept)
        self._staging = paths.Staging(folder / "tensorboard")
        self._events = SummaryWriter(self._staging.local, purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()
        if self._lines.append([{"step": step, **values}]):
            self._staging.upload()

    def flush(self) -> None:
        """Call before a checkpoint, or a run that resumes from it would lack lines."""
        self._lines.flush()

    def close(self) -> None:
        self._events.close()
        self._lines.flush()
        self._staging.close()
