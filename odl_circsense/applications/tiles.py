"""Deconvolution of a large image in overlapping tiles, which bounds the working memory."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import arrays, checks
from ..core.arrays import Shape
from ..core.iteration import Run
from ..core.patches import CHANNELS
from ..core.spaces import Layout, Space
from ..core.threads import one_thread, parallel_map
from ..recovery.batches import Outcome, solve_request
from ..recovery.request import Request
from ..recovery.result import Reconstruction
from ..selection.reference import compute_data_std, select_reference_index
from .options import (
    DATA_SHAPED_OPTIONS,
    extract_arrays,
    insert_arrays,
)

MAX_UNTILED_SIZE = 2**21
"""The most values of a result, colours included, that are solved in one piece."""
_TILE_SIZE = 2**18  # pixels; larger tiles exceed the cache, and smaller ones overlap more
_BLEND_WIDTH = 16  # pixels

type Window = tuple[slice, ...]


class Tile(NamedTuple):
    """A window of the data, and on each axis its weights in the result."""

    window: Window
    window_weights: tuple[np.ndarray, ...]


def _split_axis(length: int, side: int, border: int) -> list[tuple[slice, np.ndarray]]:
    """Cover an axis with equal windows whose weights are zero within ``border`` of a cut."""
    overlap = 2 * border + _BLEND_WIDTH
    count = round((length - overlap) / max(side, 3 * overlap))
    if count < 2:
        return [(slice(0, length), np.ones(length))]
    width = math.ceil((length - overlap) / count) + overlap
    starts = np.linspace(0, length - width, count).round().astype(int).tolist()
    ramp = ((np.arange(width) + 0.5 - border) / _BLEND_WIDTH).clip(0, 1)
    weights = np.zeros((count, length))
    for index, start in enumerate(starts):
        left, right = ramp if index else 1, ramp[::-1] if index < count - 1 else 1
        weights[index, start : start + width] = np.minimum(left, right)
    weights /= weights.sum(axis=0)
    windows = [slice(start, start + width) for start in starts]
    return [(window, row[window]) for window, row in zip(windows, weights, strict=True)]


def compute_tiles(shape: Shape, axes: Shape, psf_sides: Shape, factors: Shape) -> list[Tile]:
    """Split data into tiles that overlap by more than a PSF; into one tile if they are small."""
    size = math.prod(n for axis, n in enumerate(shape) if axis in axes or n <= CHANNELS)
    side = round((_TILE_SIZE / math.prod(factors)) ** (1 / len(axes)))
    splits = [[(slice(0, n), np.ones(n))] for n in shape]
    if size * math.prod(factors) > MAX_UNTILED_SIZE:
        for axis, psf_side, factor in zip(axes, psf_sides, factors, strict=True):
            splits[axis] = _split_axis(
                shape[axis], side, max(psf_side // factor, _BLEND_WIDTH // 2)
            )
    return [Tile(*zip(*parts, strict=True)) for parts in itertools.product(*splits)]


def solve_tiles(
    tiles: list[Tile],
    space: Space,
    data: np.ndarray,
    options: dict[str, Any],
    build_request: Callable[[Window, dict[str, Any]], Request],
) -> Reconstruction:
    """Select the model on a typical tile, and solve all with it.

    ``build_request`` gets a tile's window and options.
    """
    run = Run("deconvolve", len(tiles), options["tol"], options["callback"], options["progress"])
    layout, factors = Layout("space", space), np.floor_divide(space.shape, data.shape).tolist()
    full_arrays = {
        name: checks.broadcast(
            name, value, data.shape if name in DATA_SHAPED_OPTIONS else space.shape
        )
        for name, value in extract_arrays(options).items()
        if np.ndim(value)
    }
    scalars = {name: value for name, value in extract_arrays(options).items() if not np.ndim(value)}

    def enlarge_window(window: Window) -> Window:
        return tuple(slice(s.start * k, s.stop * k) for s, k in zip(window, factors, strict=True))

    def crop_options(window: Window) -> dict[str, Any]:
        cropped = {
            name: array[window if name in DATA_SHAPED_OPTIONS else enlarge_window(window)]
            for name, array in full_arrays.items()
        }
        return insert_arrays(options, scalars | cropped) | {"callback": None, "progress": False}

    def solve_tile(tile: Tile) -> tuple[Outcome, float]:
        with one_thread():
            request = build_request(tile.window, crop_options(tile.window))
            return solve_request(request, reference.selections), request.run.history[-1]

    deviations = [
        compute_data_std(data[t.window], crop_options(t.window)["data_weights"]) for t in tiles
    ]
    reference_tile = tiles[select_reference_index(deviations)]
    others = [
        t for t, std in zip(tiles, deviations, strict=True) if std >= 0 and t is not reference_tile
    ]
    first = build_request(
        reference_tile.window,
        crop_options(reference_tile.window) | {"progress": options["progress"]},
    )
    reference = solve_request(first)
    total = Outcome(
        np.zeros(space.shape, data.dtype), np.zeros_like(data), np.zeros(data.shape, bool)
    )
    total.selections, total.choices, total.misfit = (
        reference.selections,
        reference.choices,
        reference.misfit,
    )
    outcomes = itertools.chain(
        [(reference, first.run.history[-1])], parallel_map(solve_tile, others)
    )
    with run:
        for (window, weights), (outcome, change) in zip(
            [reference_tile, *others], outcomes, strict=True
        ):
            data_weights = math.prod(np.ix_(*weights))
            image_weights = math.prod(np.ix_(*map(np.repeat, weights, factors, strict=True)))
            total.image[enlarge_window(window)] += image_weights * outcome.image
            total.residual[window] += data_weights * outcome.residual
            total.outliers[window] |= (data_weights > 0) & outcome.outliers
            total.noise_levels += outcome.noise_levels
            total.converged &= outcome.converged
            run.step(lambda: layout.wrap(arrays.copy(total.image)), change)
    return total.build_result(first, run, layout)
