"""Asynchronous orbax checkpoints, with checksums, and a fall-back past damaged ones."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree

from statebench_jax.cluster import hosts
from statebench_jax.errors import StateBenchError, describe, warn
from statebench_jax.storage import files, paths
from statebench_jax.training.checksums import both_checksums, plain_checksum
from statebench_jax.training.checksums import checksum as checksum

_DELETING = ".deleting"
_UNFINISHED = ocp.utils.TMP_DIR_SUFFIX
_COMMITTED = "commit_success.txt"  # in a bucket, orbax writes this file last
_ORBAX_LOG = logging.getLogger("absl")


class Restored(NamedTuple):
    step: int
    items: dict[str, PyTree[Array]]


def stored_checksum(folder: epath.Path, step: int, item: str) -> str:
    """The checksum that a checkpoint holds for an item, which identifies it in results.

    A checkpoint of release 0.1 gives its plain one, so the results stored under it still count.
    """
    info = hosts.on_leader(lambda: _read_info(folder / str(step)))
    return info["digests" if "digests" in info else "checksums"][item]


def _read_info(path: epath.Path) -> files.Record:
    return files.parse_record((path / "info/metadata").read_bytes(), "its info", ["checksums"])


def _wrong_item(items: Mapping[str, PyTree[Array]], info: files.Record) -> str | None:
    key, measure = ("digests", checksum) if "digests" in info else ("checksums", plain_checksum)
    for name, item in items.items():
        if measure(item) != info[key].get(name):
            return f"the checksum of its {name} is wrong"
    return None


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """orbax logs a traceback for what it then raises, and we report that on one line."""
    return not record.exc_info


def saved_steps(folder: epath.Path) -> list[int]:
    """Finished checkpoints, oldest first."""
    return sorted(int(path.name) for path in _children(folder) if _is_finished(path))


def _children(folder: epath.Path) -> list[epath.Path]:
    return [path for path in folder.iterdir() if path != folder] if paths.exists(folder) else []


def _is_finished(path: epath.Path) -> bool:
    # On a file system, orbax gives a folder its number only when it is whole.
    return path.name.isdecimal() and (not paths.is_remote(path) or paths.exists(path / _COMMITTED))


def _remove(path: epath.Path) -> None:
    """Unmarked first, so that a kill leaves nothing half deleted that looks finished."""
    if paths.is_remote(path):
        (path / _COMMITTED).unlink()
        path.rmtree()
    else:
        path.rename(path.with_name(path.name + _DELETING)).rmtree()


def restore(folder: epath.Path, targets: Mapping[str, PyTree[Any]]) -> Restored | None:
    """The newest whole checkpoint, or None if none was ever saved. Nothing is written.

    `targets` gives the shapes and shardings of the items wanted, so any mesh can read any other's.
    """
    paths.check_spellable(folder)
    damaged = []
    for step in reversed(hosts.on_leader(lambda: saved_steps(folder))):
        path = paths.absolute(folder) / str(step)
        items, info, fault = hosts.on_all(functools.partial(_read, path, targets))
        # A host reads only its own shards, so it may be alone in finding damage.
        fault = next(filter(None, hosts.gather(fault)), None)
        fault = fault or _wrong_item(items, info)
        if fault:
            damaged.append(f"{folder / str(step)} cannot be read ({fault})")
            continue
        for problem in damaged:
            warn(f"{problem}. Using step {step}.")
        return Restored(step, items)
    if damaged:
        raise StateBenchError(
            f"no checkpoint is whole: {damaged[0]}. Remove {folder} to train again from the start."
        )
    return None


def _read(
    path: epath.Path, targets: Mapping[str, PyTree[Any]]
) -> tuple[dict[str, PyTree[Array]], files.Record, str | None]:
    """The items and the info with their checksums, or what is wrong with them."""
    _ORBAX_LOG.addFilter(_has_no_traceback)
    # The handler alone has no barrier, at which others would wait for a process that failed.
    reader = ocp.StandardCheckpointHandler()
    try:
        info = _read_info(path)
        items = {
            name: reader.restore(path / name, args=ocp.args.StandardRestore(target))
            for name, target in targets.items()
        }
        return (
            items,
            {key: dict(info[key]) for key in ("checksums", "digests") if key in info},
            None,
        )
    except files.NewerFormat:
        raise
    except Exception as error:  # damage comes up from orbax and tensorstore in many classes
        return {}, {}, describe(error)
    finally:
        _ORBAX_LOG.removeFilter(_has_no_traceback)
        reader.close()


class CheckpointWriter:
    """Saves in the background, and keeps the newest `keep` checkpoints."""

    def __init__(self, folder: epath.Path, keep: int, resumed_at: int):
        paths.check_spellable(folder)
        self._folder, self._keep = paths.absolute(folder), keep
        hosts.on_leader(lambda: self._tidy(resumed_at))
        self._writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        _ORBAX_LOG.addFilter(_has_no_traceback)

    def _tidy(self, resumed_at: int) -> None:
        paths.make_folder(self._folder)
        for path in _children(self._folder):
            if _is_finished(path):
                if int(path.name) > resumed_at:
                    paths.move(path, paths.unused_name(path.with_name(f"damaged-{path.name}")))
            elif path.name.isdecimal() or _DELETING in path.name or _UNFINISHED in path.name:
                path.rmtree()

    def save(self, step: int, items: Mapping[str, PyTree[Array]]) -> None:
        self._settle()
        checksums, digests = {}, {}
        for name, item in items.items():
            checksums[name], digests[name] = both_checksums(item)
        info = {
            "format_version": files.FORMAT_VERSION,
            "checksums": checksums,
            "digests": digests,
        }
        parts = {name: ocp.args.StandardSave(item) for name, item in items.items()}
        arguments = ocp.args.Composite(info=ocp.args.JsonSave(info), **parts)
        with self._reporting_failure():
            self._writer.save(self._folder / str(step), args=arguments)

    def close(self) -> None:
        try:
            self._settle()
            self._writer.close()
        finally:
            _ORBAX_LOG.removeFilter(_has_no_traceback)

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
        if hosts.is_leader():
            for step in saved_steps(self._folder)[: -self._keep]:
                _remove(self._folder / str(step))
