"""A doubly sparse transform together with the rule that sets its l1 weights."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ..core import arrays, checks, spaces
from ..core.arrays import Array, Constant, Shape
from ..core.patches import spatial_axes
from ..core.spaces import Space
from ..operators.transform import DoublySparseTransform, read_square_matrix
from .weight_rule import WeightRule, apply_rule

CONTRAST_FACTOR = 0.6
"""The scale of a weight rule for exact data, over the RMS coefficient."""


def compute_scale(rms: Array, noise: Array) -> Array:
    """Return the unit in which a weight rule sees coefficients of this RMS size."""
    return ((CONTRAST_FACTOR * rms) ** 2 + noise**2) ** 0.5


def compute_rms(magnitudes: Array, ndim: int) -> Array:
    """Return the RMS over positions on ``ndim`` axes and all rows but that of the means."""
    details, xp = magnitudes[..., 1:], arrays.namespace(magnitudes)
    return xp.mean(details * details, axis=tuple(range(-1 - ndim, 0)), keepdims=True) ** 0.5


class LearnedPrior:
    """The penalty ``sum(w * |W x|)``, with a learned transform W and a learned rule for w.

    `learn_prior`, `load_default_prior` and `load` return one. It is immutable, needs only NumPy,
    and serves real and complex images of any size and unit.

    Parameters
    ----------
    matrix : array or SciPy sparse matrix
        The real B of ``W = B DCT``. Its first row takes the patch's mean, which is not penalized.
    patch_shape, stride : sequence of int
    rule : sequence of arrays
        The parameters of the weight rule, as in docs/file-format.md.

    Examples
    --------
    >>> import odl, pywt, odl_circsense as cs
    >>> prior, image = cs.load_default_prior(), pywt.data.camera()[:32, :32]
    >>> transform = prior.build_transform(odl.rn(image.shape))
    >>> weights = prior.compute_weights(transform(image))
    >>> penalty = cs.functionals.L1Norm(transform.range, weights)
    >>> penalty(transform(np.ones(image.shape))) < 1e-9
    True
    """

    def __init__(
        self, matrix: Any, patch_shape: Sequence[int], stride: Sequence[int], rule: Sequence[Any]
    ) -> None:
        self._patch_shape = checks.sizes("patch_shape", patch_shape)
        self._stride = checks.sizes("stride", stride, self.ndim)
        if any(s > p for s, p in zip(self._stride, self._patch_shape, strict=True)):
            raise ValueError(f"stride must be at most patch_shape {patch_shape}, got {stride}")
        size = math.prod(self._patch_shape)
        values = read_square_matrix("matrix", matrix, size, real=True).values
        self._matrix = arrays.frozen(values.astype("float32"))
        if len(rule) != len(WeightRule._fields):
            raise ValueError(f"rule must hold the arrays {WeightRule._fields}, got {len(rule)}")
        shapes = WeightRule.get_shapes(size, np.size(WeightRule(*rule).input_bias))
        self._rule = WeightRule._make(
            arrays.frozen(checks.array(name, value, shape=shape, real=True).astype("float32"))
            for name, value, shape in zip(WeightRule._fields, rule, shapes, strict=True)
        )
        checks.nonnegative("slopes", self._rule.slopes, (size,))

    @property
    def matrix(self) -> scipy.sparse.csr_array:
        """A copy of B."""
        return scipy.sparse.csr_array(self._matrix)

    @property
    def patch_shape(self) -> Shape:
        """The shape of a patch."""
        return self._patch_shape

    @property
    def stride(self) -> Shape:
        """The distance between patches on each axis."""
        return self._stride

    @property
    def ndim(self) -> int:
        """The number of axes of a patch."""
        return len(self._patch_shape)

    @property
    def rule(self) -> WeightRule:
        """The parameters of the weight rule, read-only."""
        return self._rule

    def build_transform(
        self, space: Space, *, axes: int | Sequence[int] | None = None
    ) -> DoublySparseTransform:
        """Return W on ``space``.

        Patches lie on ``axes``: by default the last ones, except for a last axis of up to four
        channels. The other axes are a batch.
        """
        shape = tuple(spaces.checked("space", space).shape)
        axes = spatial_axes(shape, self.ndim, axes, "prior")
        checks.fits("prior", self._patch_shape, tuple(shape[axis] for axis in axes))
        return DoublySparseTransform(
            space, self._matrix.astype(float), self._patch_shape, stride=self._stride, axes=axes
        )

    def compute_weights(self, coefficients: Any, *, noise: float = 0.0) -> Array:
        """Return the factors on the weight of `functionals.L1Norm`, for the current image.

        They do not depend on the unit of the image. Each item of a batch is treated separately.

        Parameters
        ----------
        coefficients : element or array
            ``transform(x)``. For a tensor or an element of a PyTorch space the result is a tensor.
        noise : float
            For denoising, the standard deviation of the noise in the image's unit.
        """
        is_element = hasattr(coefficients, "space")
        values = arrays.detach(getattr(coefficients, "data", None) if is_element else coefficients)
        if not arrays.is_tensor(values):
            values = checks.array("coefficients", coefficients)
        if values.ndim <= self.ndim or values.shape[-1] != len(self._matrix):
            raise ValueError(
                f"coefficients must come from build_transform, with {self.ndim} axes of positions "
                f"and a last axis of {len(self._matrix)}, got shape {tuple(values.shape)}"
            )
        magnitudes, xp = abs(values), arrays.namespace(values)
        peaks = xp.max(magnitudes, axis=tuple(range(-1 - self.ndim, 0)), keepdims=True)
        peaks = peaks + (peaks == 0)
        magnitudes /= peaks  # so that squares neither overflow nor underflow
        rms = compute_rms(magnitudes, self.ndim)
        noises = checks.number("noise", noise) / peaks
        scales = compute_scale(rms, noises).clip(xp.finfo(rms.dtype).eps, None)
        return self.apply_rule(magnitudes / scales, noises / scales)

    def apply_rule(self, magnitudes: Array, noise: Array) -> Array:
        """Return the weights for plain arrays in units of the scale; ``magnitudes`` is modified."""
        rule = WeightRule._make(constant.like(magnitudes) for constant in self._rule_constants)
        return apply_rule(rule, magnitudes, noise, self._patch_shape, self._stride)

    @cached_property
    def _rule_constants(self) -> list[Constant]:
        return list(map(Constant, self._rule))

    def __repr__(self) -> str:
        return (
            f"<LearnedPrior: patch_shape {self._patch_shape}, stride {self._stride}, "
            f"density {np.count_nonzero(self._matrix) / self._matrix.size:.0%}>"
        )
