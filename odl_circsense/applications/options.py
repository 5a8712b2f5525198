"""What the slices of a stack and the tiles of a photograph share: options and a reference."""

from dataclasses import replace
from typing import Any

from ..noise.poisson import Poisson

DATA_SHAPED_OPTIONS = "data_weights", "background"
"""The array options that have the shape of the data; the others have that of the image."""


def extract_arrays(options: dict[str, Any]) -> dict[str, Any]:
    """Return the values among the options that may differ between slices or tiles."""
    arrays = {
        "data_weights": options["data_weights"],
        "init": getattr(options["init"], "x", options["init"]),
    }
    if isinstance(options["noise"], Poisson):
        arrays["background"] = options["noise"].background
    if isinstance(options["bounds"], tuple | list) and len(options["bounds"]) == 2:
        arrays["low"], arrays["high"] = options["bounds"]
    return {name: value for name, value in arrays.items() if value is not None}


def insert_arrays(options: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Undo `extract_arrays`."""
    options = options | {name: arrays.get(name) for name in ("data_weights", "init")}
    if "background" in arrays:
        options["noise"] = replace(options["noise"], background=arrays["background"])
    if "low" in arrays or "high" in arrays:
        options["bounds"] = arrays.get("low"), arrays.get("high")
    return options
