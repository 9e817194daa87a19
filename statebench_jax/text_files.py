"""Opening text as people save it: UTF-8 or UTF-16, with or without a mark, and any line ending."""

import io
import json
import os
from typing import IO

from statebench_jax.errors import StateBenchError

UNDECODABLE = "\ufffd"  # stands for bytes that are not text
_SMALL = 2**24


def as_text(data: IO[bytes]) -> IO[str]:
    encoding = json.detect_encoding(data.read(4))
    data.seek(0)
    return io.TextIOWrapper(data, encoding, errors="replace")  # type: ignore[type-var]


def read_small(path: str) -> str:
    """A file that defines a task, of at most 16 MiB."""
    try:
        with open(os.path.expanduser(path), "rb") as data:
            text = as_text(data).read(_SMALL + 1)
    except OSError as error:
        raise StateBenchError(f"cannot read {path}: {error.strerror}.") from None
    if len(text) > _SMALL:
        raise StateBenchError(f"{path} is over the limit of {_SMALL // 2**20} MiB.")
    if UNDECODABLE in text:
        line = text.count("\n", 0, text.index(UNDECODABLE)) + 1
        raise StateBenchError(f"{path}, line {line}, is not UTF-8 or UTF-16. Save it as UTF-8.")
    return text
