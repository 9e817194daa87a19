"""Asynchronous orbax checkpoints, with checksums, and a fall-back past damaged ones."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree, UInt32

from statebench_jax.errors import StateBenchError, describe, warn
from statebench_jax.storage import files

_DELETING = ".deleting"


class Restored(NamedTuple):
    step: int
    items: dict[str, PyTree[Array]]


@jax.jit
def _sums(tree: PyTree[Array]) -> list[UInt32[Array, ""]]:
    """Integer sums wrap round exactly, so they are the same on every mesh."""

    def bits(leaf: Array) -> UInt32[Array, "..."]:
        if leaf.dtype.itemsize == 4:
            return jax.lax.bitcast_convert_type(leaf, jnp.uint32)
        return jax.lax.bitcast_convert_type(leaf.astype(jnp.float32), jnp.uint32)

    return [jnp.sum(bits(leaf), dtype=jnp.uint32) for leaf in jax.tree.leaves(tree)]


def checksum(tree: PyTree[Array]) -> str:
    sums = [int(total) for total in jax.device_get(_sums(tree))]
    return hashlib.sha256(json.dumps(sums).encode()).hexdigest()[:16]


def saved_steps(folder: epath.Path) -> list[int]:
    """Finished checkpoints, oldest first. orbax gives a folder its number only when it is whole."""
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdecimal())


def restore(folder: epath.Path, targets: Mapping[str, PyTree[Any]]) -> Restored | None:
    """The newest whole checkpoint, or None if none was ever saved. Nothing is written.

    `targets` gives the shapes and shardings of the items wanted, so any mesh can read any other's.
    """
    damaged = []
    for step in reversed(saved_steps(folder)):
        try:
            restored = Restored(step, _read(folder.resolve() / str(step), targets))
        except files.NewerFormat:
            raise
        except Exception as error:  # damage comes up from orbax and tensorstore in many classes
            damaged.append(f"{folder / str(step)} cannot be read ({describe(error)})")
            continue
        for problem in damaged:
            warn(f"{problem}. Using step {step}.")
        return restored
    if damaged:
        raise StateBenchError(
            f"no checkpoint is whole: {damaged[0]}. Remove {folder} to train again from the start."
        )
    return None


def _read(path: epath.Path, targets: Mapping[str, PyTree[Any]]) -> dict[str, PyTree[Array]]:
    info = files.parse_record((path / "info/metadata").read_bytes(), "its info", ["checksums"])
    items = {}
    # orbax logs a traceback for what it then raises, and we report that on one line.
    logger = logging.getLogger("absl")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
            for name, target in targets.items():
                items[name] = reader.restore(path / name, args=ocp.args.StandardRestore(target))
    finally:
        logger.disabled = was_disabled
    for name, item in items.items():
        if checksum(item) != info["checksums"][name]:
            raise ValueError(f"the checksum of its {name} is wrong")
    return items


class CheckpointWriter:
    """Saves in the background, and keeps the newest `keep` checkpoints."""

    def __init__(self, folder: epath.Path, keep: int, resumed_at: int):
        self._folder, self._keep = folder.resolve(), keep
        self._folder.mkdir(exist_ok=True)
        for path in list(self._folder.iterdir()):
            if path.name.endswith(_DELETING) or ocp.utils.TMP_DIR_SUFFIX in path.name:
                path.rmtree()
            elif path.name.isdecimal() and int(path.name) > resumed_at:
                path.rename(files.unused_name(path.with_name(f"damaged-{path.name}")))
        self._writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())

    def save(self, step: int, items: Mapping[str, PyTree[Array]]) -> None:
        self._settle()
        checksums = {name: checksum(item) for name, item in items.items()}
        info = {"format_version": files.FORMAT_VERSION, "checksums": checksums}
        parts = {name: ocp.args.StandardSave(item) for name, item in items.items()}
        arguments = ocp.args.Composite(info=ocp.args.JsonSave(info), **parts)
        with self._reporting_failure():
            self._writer.save(self._folder / str(step), args=arguments)

    def close(self) -> None:
        self._settle()
        self._writer.close()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tensorstore reports a full disk as a ValueError
            raise StateBenchError(
                f"a checkpoint could not be saved in {self._folder} ({describe(error)}). "
                "The earlier ones are kept."
            ) from error

    def _settle(self) -> None:
        with self._reporting_failure():
            self._writer.wait_until_finished()
        for step in saved_steps(self._folder)[: -self._keep]:
            # Renamed first, so that a kill leaves no half-deleted folder with a step's name.
            (self._folder / str(step)).rename(self._folder / f"{step}{_DELETING}").rmtree()
