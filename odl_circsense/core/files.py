"""Writing a file so that a failure leaves the previous one intact."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces ``path``, or the target of that link, on success."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def check_format(header: dict[str, object], name: str, version: int) -> None:
    """Raise a ValueError unless a file's ``header`` has this format and this version."""
    if header["format"] != name:
        raise ValueError(f"its format is {header['format']!r}, not {name!r}")
    if header["version"] != version:
        raise ValueError(
            f"it has format version {header['version']}, and this release reads version "
            f"{version}; upgrade odl_circsense"
        )
