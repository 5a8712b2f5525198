"""Pixels of a photograph that received more light than its file can represent."""

import numpy as np
import scipy.ndimage

from ..core.arrays import Shape
from ..operators.camera import ConvolutionOperator
from ..recovery.batches import solve_request
from ..recovery.reconstruct import complete_options
from ..recovery.request import Request

_MIN_PILEUP_Z_SCORE = 2.0  # by which the maximum is more frequent than the next value
_MIN_EXCESS_Z_SCORE = 3.0  # by which the estimated light exceeds the maximum
_MIN_EXCESS_FRACTION = 0.02  # of the maximum; a smaller excess does not cause ringing
_NOISE_FRACTION = 0.005  # of the maximum; the closest fit that finding such an excess needs
_MIN_OVERLAP = 0.05  # the fraction of a pixel's light that must also reach unclipped pixels


def find_clipped_pixels(image: np.ndarray, axes: Shape, tolerance: float) -> np.ndarray:
    """Mark the maximum of each colour or item, if more pixels have it than the next value.

    A lossy file lowers such pixels by up to ``tolerance``.
    """
    maximum = image.max(axes, keepdims=True)
    others = np.where(maximum_mask := image == maximum, -np.inf, image)
    maximum_count, next_count = (
        np.sum(mask, axes, keepdims=True)
        for mask in (maximum_mask, others == others.max(axes, keepdims=True))
    )
    standard_error = np.sqrt((maximum_count + next_count) / 2)
    return (maximum_count - next_count > _MIN_PILEUP_Z_SCORE * standard_error) & (
        image >= maximum - tolerance
    )


def exclude_saturated_pixels(
    camera: ConvolutionOperator, image: np.ndarray, clipped_mask: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return data and weights without the clipped pixels that the others show to be overexposed.

    The other clipped pixels are merely white, and dropping them would darken the result. Inside a
    large bright region, which no unclipped pixel constrains, an estimate replaces the data.
    """
    clipped_mask = clipped_mask & (weights > 0)
    if not clipped_mask.any() or not (unclipped_weights := weights * ~clipped_mask).any():
        return image, weights
    unclipped_mask = unclipped_weights > 0
    noise = _NOISE_FRACTION * float(
        abs(image.max()) * unclipped_weights[unclipped_mask].mean() ** 0.5
    )
    options = {
        "noise": noise,
        "data_weights": unclipped_weights,
        "nonnegative": True,
        "prior": "tv",
    }
    estimate = solve_request(
        Request(camera, image, **complete_options(options | {"progress": False}))
    )
    # Near the border, the known part of the scene represents all that a pixel sees.
    light = camera(estimate.image).asarray() / camera(camera.domain.one()).asarray().clip(1e-6)
    residual_std = np.sqrt(np.mean(estimate.residual[unclipped_mask] ** 2))
    min_excess = np.maximum(_MIN_EXCESS_Z_SCORE * residual_std, _MIN_EXCESS_FRACTION * image)
    overexposed_mask = clipped_mask & (light - image > min_excess)
    overlap, total = (
        camera(camera.adjoint(part)).asarray()
        for part in (1.0 * unclipped_mask, np.ones_like(image))
    )
    constrained_mask = overexposed_mask & (overlap > _MIN_OVERLAP * total)
    overexposed_mask = scipy.ndimage.binary_propagation(constrained_mask, mask=overexposed_mask)
    return np.where(overexposed_mask, light, image), weights * ~constrained_mask
