"""Settings as versioned JSON. docs/file-format.md describes the format."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from ..core import checks
from ..core.files import FilePath, check_format, write_atomically
from ..noise.settings import NoiseSettings
from ..structure.grid import ReconstructionGrid
from .settings import ImageSettings, PriorSettings, Settings

_FORMAT, _VERSION = "odl_circsense settings", 1
_FIELD_TYPES: dict[str, type] = {
    "settings": Settings,
    "images": ImageSettings,
    "noise": NoiseSettings,
    "grids": ReconstructionGrid,
    "priors": PriorSettings,
}


def _decode_value(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode_value(name, item) for item in value)
    if name in _FIELD_TYPES:
        return _FIELD_TYPES[name](
            **{key: _decode_value(key, item) for key, item in dict(value).items()}
        )
    return value


def save_settings(path: FilePath, settings: Settings) -> None:
    """Write settings as indented JSON. If that fails, an existing file stays intact.

    Examples
    --------
    >>> import odl, tempfile
    >>> import odl_circsense as cs
    >>> settings = cs.select_settings(odl.IdentityOperator(odl.rn(3)), [1, 2, 4], noise=0.1)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_settings(f"{directory}/settings.json", settings)
    ...     load_settings(f"{directory}/settings.json") == settings
    True
    """
    checks.instance("settings", settings, Settings)
    document = {"format": _FORMAT, "version": _VERSION, "settings": dataclasses.asdict(settings)}
    with write_atomically(path) as file:
        file.write(f"{json.dumps(document, indent=2, allow_nan=False)}\n".encode())


def load_settings(path: FilePath) -> Settings:
    """Read settings that `save_settings` wrote.

    Raises
    ------
    ValueError
        If the file is damaged, of another format or a newer version, or holds an invalid value.
    """
    content = Path(path).read_bytes()
    try:
        document = json.loads(content)
        check_format(document, _FORMAT, _VERSION)
        return _decode_value("settings", document["settings"])
    except (KeyError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"path must be a settings file, got {os.fspath(path)!r}: {cause}"
        ) from error
