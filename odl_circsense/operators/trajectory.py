"""How to read the points of a k-space trajectory: their unit, and which axes index frames."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core import checks
from ..core.arrays import Shape

_ROUNDING_MARGIN = 1.01
_MIN_CHECKED_SIZE = 8  # on shorter axes the range of the points does not indicate their unit


def convert_points(
    points: np.ndarray, unit: str | None, extent: Shape, frame_count: int
) -> np.ndarray:
    """Return ``points`` in cycles per field of view; without ``unit``, check that they are."""
    sizes = np.array(extent, float)
    if unit is None:
        _check_default_unit(points.reshape(-1, len(sizes)), sizes, frame_count)
        return points.astype(float)
    factors = {
        "cycles/fov": np.ones_like(sizes),
        "cycles/pixel": sizes,
        "radians/pixel": sizes / (2 * np.pi),
    }
    return points * factors[checks.choice("unit", unit, factors)]


def _check_default_unit(points: np.ndarray, sizes: np.ndarray, frame_count: int) -> None:
    """Refuse points that oversample a small centre of k-space, or lie far outside k-space."""
    max_coordinates = np.abs(points).max(axis=0)
    largest = max_coordinates.max()
    grid_point_count = np.prod(2 * np.floor(max_coordinates) + 1)
    oversamples_centre = (
        0 < largest <= _ROUNDING_MARGIN * np.pi
        and largest < sizes.max() / 4
        and sizes.max() >= _MIN_CHECKED_SIZE
        and len(points) / frame_count > grid_point_count
    )
    if ((max_coordinates > _ROUNDING_MARGIN * sizes) & (sizes >= _MIN_CHECKED_SIZE)).any():
        cause = "if they are in 1/m, multiply them by the field of view in metres"
    elif oversamples_centre and largest <= _ROUNDING_MARGIN * 0.5:
        cause = 'if they are in cycles per pixel, pass unit="cycles/pixel" or multiply them by n'
    elif oversamples_centre:
        cause = (
            'if they are in radians per pixel, pass unit="radians/pixel" or multiply them by '
            "n / (2 pi)"
        )
    else:
        return
    if oversamples_centre:
        cause += "; if in 1/mm or 1/cm, multiply them by the field of view in mm or cm"
    raise ValueError(
        f"points must be in cycles per field of view, from -n / 2 to n / 2 for "
        f"n = {tuple(sizes.astype(int).tolist())}, got coordinates up to {largest:.3g}; {cause}. "
        'If this range is intended, pass unit="cycles/fov"'
    )


def resolve_frame_axes(
    frame_axes: int | Sequence[int] | None, points_shape: Shape, shape: Shape, axes: Shape
) -> Shape:
    """Return the axes of the space that the first axes of ``points`` index."""
    sample_shape = points_shape[:-1]

    def matches(candidate: Shape) -> bool:
        return tuple(shape[axis] for axis in candidate) == sample_shape[: len(candidate)]

    if frame_axes is not None:
        given = checks.axes(frame_axes, np.size(frame_axes), shape, "the frames")
        if set(given) & set(axes):
            raise ValueError(f"frame_axes must exclude the transformed axes {axes}, got {given}")
        if not matches(given):
            raise ValueError(
                f"points must start with axes of sizes {tuple(shape[axis] for axis in given)} for "
                f"frame_axes={given}, got shape {points_shape}"
            )
        return given
    other_axes = [axis for axis in range(len(shape)) if axis not in axes]
    for count in range(len(sample_shape) - 1, 0, -1):
        candidates = list(filter(matches, itertools.combinations(other_axes, count)))
        if not candidates or math.prod(sample_shape[:count]) == 1:
            continue
        # One trajectory has up to an axis for each dimension, such as (spokes, samples) in 2D.
        if len(candidates) == 1 and len(sample_shape) - count >= max(len(axes), 2):
            return candidates[0]
        raise ValueError(
            f"frame_axes must be given, since points of shape {points_shape} are ambiguous on a "
            f"space of shape {shape}; pass frame_axes={' or '.join(map(str, candidates))} for one "
            "trajectory for each frame, or frame_axes=() for one trajectory that all frames share"
        )
    return ()
