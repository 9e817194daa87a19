"""The training loop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from statebench_jax.data.packing import Packer
from statebench_jax.data.pipeline import batches
from statebench_jax.display import Progress
from statebench_jax.errors import Interrupted, StateBenchError
from statebench_jax.models.stack import Params
from statebench_jax.storage.folder import RunFolder
from statebench_jax.storage.metrics import MetricsLog
from statebench_jax.training.checkpoints import CheckpointWriter
from statebench_jax.training.step import Metrics, Trainer, TrainState


def train(trainer: Trainer, packer: Packer, folder: RunFolder, state: TrainState) -> TrainState:
    """Go on from `state` to `train.steps`, logging and saving on the way."""
    config, start = trainer.settings.train, int(state.step)
    checkpoint = trainer.settings.checkpoint
    tokens = packer.tokens_before
    saved = start
    unchecked: dict[int, Metrics] = {}  # still on the device: reading them would wait for it

    with (
        _deferred_signals() as signals,
        contextlib.closing(MetricsLog(folder.path, start)) as log,
        contextlib.closing(CheckpointWriter(folder.checkpoints, checkpoint.keep, start)) as writer,
        batches(packer, start, config.steps) as stream,
        Progress("train", tokens(config.steps), tokens(start)) as progress,
    ):
        if config.steps == 0:
            writer.save(0, state.items())
        timed_from = time.monotonic(), start
        for step, batch in enumerate(stream, start + 1):
            state, unchecked[step] = trainer.step(state, batch)
            progress.advance(batch.tokens.size)
            if step == start + 1 < config.steps and step % config.log_every:
                jax.block_until_ready(state)  # leave compiling out of the speed
                timed_from = time.monotonic(), step
                progress.restart()

            stopping = bool(signals)
            logging = step % config.log_every == 0 or step == config.steps
            saving = step % checkpoint.every == 0 or step == config.steps or stopping
            if logging or saving:
                latest = _check_finite(unchecked, saved)
                unchecked = {}
            if logging:
                now = time.monotonic()
                speed = (tokens(step) - tokens(timed_from[1])) / (now - timed_from[0])
                timed_from = now, step
                log.write(step, {**latest, "tokens": tokens(step), "tokens_per_second": speed})
                progress.report(
                    f"step {step}/{config.steps}  loss {latest['loss']:.4f}  {speed:,.0f} tokens/s"
                )
            if saving:
                if not _all_finite(state.params):
                    raise _diverged("weights are", step, saved)
                writer.save(step, state.items())
                saved = step
            if stopping:
                break

    if signals:
        raise Interrupted(f"saved step {saved}. Run the same command to resume.", signals[0])
    return state


def _check_finite(unchecked: dict[int, Metrics], saved: int) -> dict[str, float]:
    """The last step's metrics, once those of every step are known to be finite."""
    fetched = jax.device_get(unchecked)
    for step, metrics in fetched.items():
        for name, what in (("loss", "loss is"), ("grad_norm", "gradient is")):
            if not math.isfinite(metrics[name]):
                raise _diverged(what, step, saved)
    return {name: float(value) for name, value in fetched[max(fetched)].items()}


@jax.jit
def _all_finite(params: Params) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


def _diverged(what: str, step: int, saved: int) -> StateBenchError:
    kept = f"The checkpoint of step {saved} is kept." if saved else "No checkpoint was saved yet."
    return StateBenchError(
        f"the {what} not finite at step {step}, so the run stopped. {kept} "
        "Try a new run with a lower train.learning_rate."
    )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note a first Ctrl-C or SIGTERM, so that the loop can save. A second acts at once."""
    received: list[int] = []
    first_at = 0.0
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def put_back() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, _: object) -> None:
        # `timeout` and some schedulers signal both a process and its group: that is one request.
        nonlocal first_at
        if not received:
            received.append(number)
            first_at = time.monotonic()
        elif time.monotonic() - first_at > 1:
            put_back()
            signal.raise_signal(number)

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        put_back()
