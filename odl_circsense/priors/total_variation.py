"""Total variation as a denoiser."""

import math
from typing import Any

import numpy as np

from ..core.patches import PatchBufferLayout
from ..core.threads import compiled
from ..solvers.admm import AdmmParameters
from .base import Denoised, Prior

_STEP_COUNT = 8  # in each call; the next call continues from the same dual variable


@compiled
def _compute_primal(
    image: np.ndarray, dual: np.ndarray, strides: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Put ``image + divergence(weights * dual)`` in ``out``."""
    for c in range(len(image)):
        x, source = out[c], image[c]
        for i in range(len(x)):
            x[i] = source[i]
        for a in range(len(strides)):
            p, shifted, weight = dual[a, c], x[strides[a] :], weights[a]
            for i in range(len(x)):
                x[i] += weight * p[i]
            for i in range(len(shifted)):
                shifted[i] -= weight * p[i]


@compiled
def _project_dual(
    image: np.ndarray,
    dual: np.ndarray,
    interior: np.ndarray,
    strides: np.ndarray,
    weights: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Do steps of Beck and Teboulle's fast gradient projection, on ``dual`` in place."""
    out, point = np.empty_like(image), dual.copy()
    lengths, one = np.empty(image.shape[1], np.float32), np.float32(1)
    rates = weights / np.float32(4 * np.sum(weights**2))
    for step in range(steps):
        _compute_primal(image, point, strides, weights, out)
        lengths[:] = 0
        for a, rate in enumerate(rates):
            for c in range(len(image)):
                x, shifted, p, mask = out[c], out[c, strides[a] :], point[a, c], interior[a]
                for i in range(len(shifted)):
                    p[i] += rate * mask[i] * (shifted[i] - x[i])
                    lengths[i] += p[i] * p[i]
        for i in range(len(lengths)):
            lengths[i] = one / np.sqrt(max(lengths[i], one))
        momentum = np.float32((step + 1) / (step + 4))
        for a in range(len(strides)):
            for c in range(len(image)):
                p, last = point[a, c], dual[a, c]
                for i in range(len(p)):
                    projected = p[i] * lengths[i]
                    p[i] = projected + momentum * (projected - last[i])
                    last[i] = projected
    _compute_primal(image, dual, strides, weights, out)
    return out


def _compute_stencil(count: int, metric: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return steps to neighbours, and factors that give their differences the metric's length.

    Selling's algorithm finds three such steps for a plane.
    """
    steps = np.eye(count, dtype=np.intp)
    if metric is None:
        return steps, np.ones(count, np.float32)
    base = np.array([[1, 0], [0, 1], [-1, -1]])
    while (products := np.sum(base[[1, 2, 0]] @ metric * base[[2, 0, 1]], axis=1)).max() > 0:
        _, first, second = np.roll(base, -products.argmax(), axis=0)
        base = np.array([-first, second, first - second])
    plane = np.array([max((y, -x), (-y, x)) for x, y in base.tolist()]) @ steps[:2]
    factors = np.append(-products, np.ones(count - 2)) ** 0.5
    return np.vstack([plane, steps[2:]]), factors.astype(np.float32)


class TotalVariation(Prior):
    """The proximal map of total variation along the spatial axes of ``layout``.

    Channels, and real and imaginary parts, are under one Euclidean norm. It is isotropic,
    unless a 2x2 ``metric`` gives the squared length of a gradient along the first two axes.
    """

    name, is_convex = "total variation", True
    admm_parameters = AdmmParameters(relaxation=1.6)

    def __init__(self, layout: PatchBufferLayout, metric: np.ndarray | None = None) -> None:
        shape, channel_axes = layout.image_shape, layout.channel_axes
        other_axes = [axis for axis in range(len(shape)) if axis not in channel_axes]
        self._order = (len(shape), *channel_axes, *other_axes)
        grid_shape = [shape[axis] for axis in other_axes]
        self._shape = (layout.part_count, *(shape[axis] for axis in channel_axes), *grid_shape)
        grid_axes = [other_axes.index(axis) for axis in layout.spatial_axes]
        steps, self._factors = _compute_stencil(len(grid_axes), metric)
        strides = [math.prod(grid_shape[axis + 1 :]) for axis in grid_axes]
        self._strides = steps @ np.array(strides, np.intp)
        interior = np.ones((len(steps), *grid_shape), np.uint8)
        for row, axis in np.argwhere(steps):
            step, pixels = steps[row, axis], np.moveaxis(interior[row], grid_axes[axis], 0)
            pixels[slice(-step, None) if step > 0 else slice(-step)] = 0
        self._interior = interior.reshape(len(steps), -1)

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        """Approach ``argmin_x |x - image|^2 / 2 + threshold TV(x)``; the state is the dual."""
        planes = np.ascontiguousarray(image)[..., None].view(np.float32).transpose(self._order)
        planes = np.ascontiguousarray(planes).reshape(-1, self._interior.shape[1])
        dual = (
            np.zeros((len(self._strides), *planes.shape), "f4") if state is None else state.copy()
        )
        weights = np.float32(threshold) * self._factors
        result = _project_dual(planes, dual, self._interior, self._strides, weights, _STEP_COUNT)
        result = np.ascontiguousarray(
            result.reshape(self._shape).transpose(np.argsort(self._order))
        )
        return result.view(image.dtype)[..., 0], dual
