"""Removal of white Gaussian noise from one image."""

import math
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.patches import PatchBufferLayout
from ..core.spaces import Layout
from ..core.threads import chunks
from ..files import load_default_prior
from ..functionals.patch_prior import PatchPrior
from ..noise.patch_covariance import estimate_noise_from_patches
from ..operators.dictionary import PatchDictionary
from ..operators.transform import DoublySparseTransform
from ..priors.learned import LearnedPrior
from ..priors.patches import GroupPrior
from ..recovery.prior_set import build_trained_prior

# Thresholds are relative to the noise.
_TRANSFORM_THRESHOLD, _GROUP_THRESHOLD = 2.7, 1.0
_GROUP_SHIFT_COUNT = 3
_GROUP_BLEND_WEIGHT = 0.6
_UPDATE_COUNT = 5  # of a learned prior's weights
_DCT_SIDES = {1: 32, 3: 4}  # by the number of spatial axes
_STRIP_SIZE, _STRIP_OVERLAP = 2**19, 16
_MIN_RELATIVE_NOISE = 1e-6  # below it, single precision would add more error than it removes


def _build_layout(image: np.ndarray) -> PatchBufferLayout:
    return PatchBufferLayout(image.shape, range(image.ndim), is_complex=arrays.is_complex(image))


def _denoise_with_transform(image: np.ndarray, transform: DoublySparseTransform) -> np.ndarray:
    """Shrink the coefficients of patches that overlap by at least three quarters on each axis."""
    sides, space = transform.patch_shape, odl.tensor_space(image.shape, dtype=image.dtype)
    stride = np.minimum(transform.stride, np.maximum(np.array(sides) // 4, 1)).tolist()
    options: dict[str, Any] = {"basis": transform.basis, "stride": stride, "axes": transform.axes}
    overlapping = DoublySparseTransform(space, transform.matrix, sides, **options)
    return PatchPrior(overlapping, (_TRANSFORM_THRESHOLD / 1.5) ** 1.5).prox(image, 1.0)


def _denoise_with_learned_prior(image: np.ndarray, prior: LearnedPrior) -> np.ndarray:
    """Average the solves for the image and its mirror image, as a prior is trained on both."""
    layout = _build_layout(image)
    denoiser = build_trained_prior(prior, layout, _UPDATE_COUNT)
    flips = [(), tuple(layout.spatial_axes)] if prior.ndim > 1 else [()]
    estimates = [np.flip(denoiser.denoise_image(np.flip(image, a), 1.0, None)[0], a) for a in flips]
    return np.mean(estimates, axis=0)


def _denoise_with_groups(image: np.ndarray) -> np.ndarray:
    """Wiener-filter groups of patches that are similar in a first estimate, and blend the two."""
    layout, prior = _build_layout(image), load_default_prior()
    if len(layout.spatial_axes) == prior.ndim and all(
        image.shape[axis] >= max(prior.patch_shape) for axis in layout.spatial_axes
    ):
        estimate = build_trained_prior(prior, layout, _UPDATE_COUNT).denoise_image(image, 1, None)[
            0
        ]
    else:
        sides = np.minimum(_DCT_SIDES.get(len(layout.spatial_axes), 2), image.shape).tolist()
        space = odl.tensor_space(image.shape, dtype=image.dtype)
        dct = DoublySparseTransform(space, np.eye(math.prod(sides)), sides)
        estimate = _denoise_with_transform(image, dct)
    refined = GroupPrior(layout, use_all_sizes=True).refine_estimate(
        image, estimate, _GROUP_THRESHOLD, range(_GROUP_SHIFT_COUNT)
    )
    return estimate + _GROUP_BLEND_WEIGHT * (refined - estimate)


def _denoise_strip(image: np.ndarray, prior: Any) -> np.ndarray:
    if prior is None:
        return _denoise_with_groups(image)
    if isinstance(prior, LearnedPrior):
        return _denoise_with_learned_prior(image, prior)
    if isinstance(prior, PatchDictionary):
        return build_trained_prior(prior, _build_layout(image)).denoise_image(image, 1.0, None)[0]
    return _denoise_with_transform(image, prior)


def _denoise_in_strips(image: np.ndarray, prior: Any) -> np.ndarray:
    """Remove noise of variance one, in overlapping strips that limit the memory."""
    axis, result = int(np.argmax(image.shape)), np.empty_like(image)
    overlap = max(_STRIP_OVERLAP, *getattr(prior, "patch_shape", [0]))
    length = max(_STRIP_SIZE * image.shape[axis] // image.size, 8 * overlap)
    leading = (slice(None),) * axis
    for strip in chunks(image.shape[axis], length):
        start = max(strip.start - overlap, 0)
        padded = np.ascontiguousarray(image[*leading, start : strip.stop + overlap])
        interior = slice(strip.start - start, strip.stop - start)
        result[*leading, strip] = _denoise_strip(padded, prior)[*leading, interior]
    return result


def _check_prior(prior: Any, image: np.ndarray) -> None:
    checks.instance("prior", prior, LearnedPrior, DoublySparseTransform, PatchDictionary)
    if not isinstance(prior, DoublySparseTransform):
        return
    if prior.domain.shape != image.shape:
        raise ValueError(
            f"prior must act on images of shape {image.shape}, got {prior.domain.shape}"
        )
    if arrays.is_complex(prior.rows.matrix) and not arrays.is_complex(image):
        raise ValueError("prior must be real for a real image, got a complex transform")


def denoise_image(
    image: Any,
    *,
    noise: float | None = None,
    prior: LearnedPrior | DoublySparseTransform | PatchDictionary | None = None,
) -> Any:
    """Remove white Gaussian noise from a real or complex image of any dimension.

    Parameters
    ----------
    image : array, tensor or ODL element
        An axis of at most 4 entries holds channels. The result is of the same kind; integers
        become float64.
    noise : float, optional
        The standard deviation, for complex noise that of the modulus. By default it is estimated.
    prior : LearnedPrior, DoublySparseTransform or PatchDictionary, optional
        A learned prior is solved by reweighted l1, a transform's coefficients are shrunk, and a
        dictionary codes overlapping patches by OMP. By default, groups of similar patches refine
        the result of `load_default_prior`, or outside 2D that of a sliding DCT.

    Examples
    --------
    >>> import pywt
    >>> image = pywt.data.camera()[100:164, 200:264]
    >>> noisy = np.random.default_rng(0).normal(image, 25)
    >>> bool(np.std(denoise_image(noisy, noise=25) - image) < 12)
    True
    """
    values = checks.array("image", image)
    if prior is not None:
        _check_prior(prior, values)
    if noise is None:
        noise = estimate_noise_from_patches(values, _build_layout(values).spatial_axes)
    noise, offset = checks.number("noise", noise), values.mean()
    centered, result = values - offset, values.copy()
    if noise > _MIN_RELATIVE_NOISE * np.abs(centered).max() > 0:
        denoised = _denoise_in_strips(arrays.cast(centered / noise, single=True), prior)
        result = denoised.astype(values.dtype) * noise + offset
    if isinstance(getattr(image, "space", None), odl.LinearSpace):
        return Layout("image", image.space).wrap(result)
    if arrays.is_tensor(image):
        return arrays.namespace(image).asarray(result, device=image.device)
    return result
