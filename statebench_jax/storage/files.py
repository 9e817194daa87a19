"""Reading and writing files so that a kill at any moment leaves nothing half written."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import filelock
from etils import epath

from statebench_jax.errors import StateBenchError, describe

FORMAT_VERSION = 1

Record = dict[str, Any]


def folder_path(name: str | os.PathLike[str]) -> epath.Path:
    text = os.fspath(name)
    if "://" in text:
        raise StateBenchError(f"{text} is a URL. Give a folder on a local or mounted file system.")
    if not text:
        raise StateBenchError("the folder's name is empty.")
    return epath.Path(os.path.expanduser(text))


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Make the folder and be its only writer. The system frees the lock of a job that dies."""
    lock = filelock.FileLock(os.fspath(folder / ".lock"), blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
        lock.acquire()
    except filelock.Timeout:
        raise StateBenchError(
            f"another job is writing to {folder}. Wait for it to end, or use another folder."
        ) from None
    except OSError as error:
        raise StateBenchError(
            f"cannot write to the folder {folder} ({error.strerror}). Use another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _write(path: epath.Path, data: bytes, mode: str) -> None:
    with open(path, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_whole(path: epath.Path, data: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    _write(partial, data.encode() if isinstance(data, str) else data, "wb")
    partial.replace(path)


def _lines(records: Iterable[Record]) -> bytes:
    versioned = ({**record, "format_version": FORMAT_VERSION} for record in records)
    return "".join(json.dumps(record, allow_nan=False) + "\n" for record in versioned).encode()


def write_lines(path: epath.Path, records: Iterable[Record]) -> None:
    write_whole(path, _lines(records))


def append_lines(path: epath.Path, records: Iterable[Record]) -> None:
    _write(path, _lines(records), "ab")


def read_lines(path: epath.Path, required: Sequence[str]) -> list[Record]:
    """The records of a JSON Lines file, less a last line that a kill cut short."""
    data = path.read_bytes() if path.exists() else b""
    lines = data.decode(json.detect_encoding(data), errors="replace").split("\n")
    records = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(parse_record(line, f"{path}, line {number},", required))
        except _NotJson:
            if number < len(lines):
                raise
    return records


class _NotJson(StateBenchError):
    pass


class NewerFormat(StateBenchError):
    """A later version of this package wrote the file."""


def parse_record(text: str | bytes, where: str, required: Sequence[str]) -> Record:
    """One JSON object in a format that this version can read."""
    try:
        record = json.loads(text)
    except ValueError as error:
        raise _NotJson(
            f"{where} is not valid JSON ({describe(error)}). Mend or remove it."
        ) from None
    return check_record(record, where, required)


def check_record(record: Any, where: str, required: Sequence[str]) -> Record:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise StateBenchError(
            f"{where} was not written by statebench-jax: it has no format_version."
        )
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{where} has format version {version}, and this statebench-jax reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    for key in required:
        if key not in record:
            raise StateBenchError(f"{where} lacks '{key}'. Mend or remove it.")
    return record


def unused_name(path: epath.Path) -> epath.Path:
    """`path`, or `path-2`, `path-3`, … if it is taken."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")
    return candidate
