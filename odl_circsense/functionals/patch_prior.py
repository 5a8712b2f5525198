"""The patch prior as a functional."""

from typing import Any

import numpy as np

from ..core import arrays, checks
from ..core.arrays import Array
from ..core.shrinkage import LEAST_KEPT, smooth_gain
from ..operators.dictionary import PatchDictionary
from ..operators.transform import DoublySparseTransform
from ..priors.dictionary import DictionaryPrior
from .base import ArrayFunctional

_THRESHOLD_TO_NOISE = 3.0


class PatchPrior(ArrayFunctional):
    """``weight * sum(|c| ** 0.5)`` over the coefficients c of the patches without their means.

    The sum is divided by the number of patches over a pixel, so that ``weight`` does not depend
    on the stride. This penalty is not convex: it removes small coefficients and hardly shrinks
    large ones. A step of ``sigma`` on an unweighted space removes those under the threshold
    ``t = 1.5 * (sigma * weight) ** (2 / 3)``.

    The proximal is approximate. It is the shrinkage of `reconstruct`, which smooths the exact
    rule's jump at that threshold: each coefficient is scaled by ``c^4 / (c^4 + t^4)``, and
    overlapping patches are averaged with more weight on the sparser ones.

    For a dictionary, the proximal is K-SVD denoising: OMP codes each patch down to the residual of
    noise with the standard deviation ``t / 3``. The value takes c from OMP with as many atoms as a
    quarter of a patch's pixels.

    Parameters
    ----------
    transform : DoublySparseTransform or PatchDictionary
        For example ``reconstruct(...).transform``. The lengths of its rows or atoms do not matter.
    weight : float

    Examples
    --------
    >>> import odl
    >>> transform = DoublySparseTransform(odl.rn(4), np.eye(2), 2)
    >>> PatchPrior(transform, 0.1).proximal(1.0)([1.0, 1.1, 5.0, -5.0]).asarray().round(2).tolist()
    [1.05, 1.05, 5.0, -5.0]
    """

    def __init__(self, transform: Any, weight: float = 1.0) -> None:
        checks.instance("transform", transform, DoublySparseTransform, PatchDictionary)
        self._transform = transform = transform.detach()
        self._weight, self._coder = checks.number("weight", weight), None
        if isinstance(transform, PatchDictionary):
            super().__init__(transform.range)
            self._coder = DictionaryPrior(transform.grid, transform.atoms)
            return
        super().__init__(transform.domain)
        transform.inverse  # noqa: B018  (raises if it is singular)
        self._rescale = arrays.Scaling(1 / np.linalg.norm(transform.rows.matrix, axis=1))

    def value(self, x: Array) -> float:
        if self._coder:
            coefficients = self._coder.compute_coefficients(arrays.to_numpy(x))
        else:
            coefficients = self._rescale(self._transform.centred(x)[0])
        total = float((abs(coefficients) ** 0.5).sum())
        return self._weight * total / float(self._transform.grid.coverage.mean())

    def prox(self, x: Array, step: Array) -> Array:
        xp, transform = arrays.namespace(x), self._transform
        if self._coder:
            step = float(xp.mean(step)) if np.ndim(step) else step
        elif np.ndim(step):
            step = xp.mean(transform.grid.cut(step), axis=-1, keepdims=True)
        # The threshold of Xu, Chang, Xu and Zhang, "L1/2 regularization" (2012).
        threshold = 1.5 * (self._weight * step) ** (2 / 3)
        if self._coder:
            noise = threshold / _THRESHOLD_TO_NOISE
            return arrays.like(self._coder.denoise_image(arrays.to_numpy(x), noise, None)[0], x)
        coefficients, means = transform.centred(x)
        sizes = abs(self._rescale(coefficients))
        with np.errstate(over="ignore"):
            gains = smooth_gain((sizes / (threshold + xp.finfo(sizes.dtype).tiny)) ** 2)
        weights = 1 / (xp.sum(gains * gains, axis=-1, keepdims=True) + LEAST_KEPT)
        return transform.rebuilt(coefficients * gains, means, weights)
