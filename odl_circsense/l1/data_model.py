"""The data term of a problem with a learned prior, in units that suit its solver."""

from functools import cached_property

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Constant, Scaling, Shape
from ..operators.algebra import Chain, Identity, Scaled
from ..operators.base import ArrayOperator
from ..operators.conditioning import estimate_norm, ramp_whitening, typical_gain
from ..solvers.analysis_pdhg import compute_relaxations
from ..solvers.conjugate_gradient import LeastSquaresProblem, solve_least_squares

_NORM_STEPS = 6
_MAX_FLAT_NORM = 2.2  # the largest eigenvalue of A^H A over the mean, up to which one step suffices
_DATA_STEP_COUNT = 5  # otherwise, unless a ramp filter flattens the spectrum
_INITIAL_ITERATIONS = 20
_SPECTRUM_EXPONENT, _SPECTRUM_KNEE = -0.9, 1e-3  # of the squared frequency in cycles per pixel


class DataModel:
    """``sum(weights |A x - b|^2)`` as ``gain^2 sum(precision |operator(x) - convert_data(b)|^2)``.

    ``gain`` is the RMS singular value of the weighted A, so that noise of size ``gain`` in data of
    weight one acts like noise of size one in the image. Ray transforms get a ramp filter.
    """

    def __init__(self, forward: ArrayOperator, weights: np.ndarray | None = None) -> None:
        source, target = forward.source, forward.target
        weights = np.ones(()) if weights is None else weights
        mean_weight = float(weights.sum() / np.count_nonzero(weights))
        weights = weights / mean_weight
        row_count = target.size * np.count_nonzero(weights) / weights.size
        gain = typical_gain(Scaled(forward, np.sqrt(weights)))
        if not gain:
            raise ValueError("forward is zero on all rows with data_weights > 0")
        gain *= (target.size / min(row_count, source.size)) ** 0.5
        self.gain: float = float(gain * mean_weight**0.5)
        self._ramp = ramp_whitening(forward)
        self._scaling = Scaling((np.sqrt(weights) if self._ramp else 1.0) / gain)
        self.operator: ArrayOperator = Scaled(forward, self._scaling.factor)
        self.precision = Scaling(self._ramp.gains**-2.0 if self._ramp else weights)
        if self._ramp:
            self.operator = Chain(self._ramp, self.operator)
        self.squared_norm = 1.0
        if not isinstance(forward, Identity):
            self.squared_norm = estimate_norm(self.operator, single=True, steps=_NORM_STEPS) ** 2
        is_flat = self._ramp or self.squared_norm < _MAX_FLAT_NORM
        self.relaxations = compute_relaxations(1 if is_flat else _DATA_STEP_COUNT)

    def convert_data(self, data: Array) -> Array:
        data = self._scaling(data)
        return self._ramp.apply(data) if self._ramp else data

    def apply(self, x: Array, transpose: bool) -> Array:
        """Apply `operator` or its transpose, and keep the back end and precision of ``x``."""
        function = self.operator.apply_transpose if transpose else self.operator.apply
        layout = self.operator.source if transpose else self.operator.target
        return arrays.in_field(arrays.like(function(x), x), layout.is_complex)

    @cached_property
    def _constant_response(self) -> Constant:
        layout = self.operator.source
        ones = arrays.cast(np.ones(layout.shape), complex_=layout.is_complex)
        return Constant(self.apply(ones, False))

    def estimate_image(self, data: Array, axes: Shape) -> Array:
        """Return an image that is smooth along ``axes`` and roughly fits converted ``data``.

        It is the best constant, plus a few preconditioned conjugate gradient steps.
        """
        layout, xp = self.operator.source, arrays.namespace(data)
        mask = Scaling(1.0 if self._ramp else 1.0 * (self.precision.factor > 0))
        response = mask(self._constant_response.like(data))
        energy, offset = arrays.inner(response, response), 0.0
        if energy > 1e-6 * self.operator.target.size:  # otherwise the mean is not measured
            product = complex((response.conj() * data).sum()) / energy
            offset = product if layout.is_complex else product.real  # type: ignore[assignment]
        data = data - offset * response
        frequencies = [
            np.fft.fftfreq(size) if axis in axes else np.zeros(1)
            for axis, size in enumerate(layout.shape)
        ]
        squares = sum(f**2 for f in np.meshgrid(*frequencies, indexing="ij", sparse=True))
        spectrum = arrays.like((squares + _SPECTRUM_KNEE) ** _SPECTRUM_EXPONENT, data)

        def synthesize_image(coefficients: Array) -> Array:
            image = xp.fft.ifftn(coefficients, axes=axes, norm="ortho")
            return arrays.in_field(image, layout.is_complex)

        def backproject_residual(residual: Array) -> Array:
            return xp.fft.fftn(self.apply(residual, True), axes=axes, norm="ortho")

        problem = LeastSquaresProblem(
            lambda c: self.apply(synthesize_image(c), False), backproject_residual, mask, data, 0.0
        )
        zeros = arrays.like(np.zeros(layout.shape, complex), data)
        solution, _ = solve_least_squares(
            problem, zeros, data, lambda c: spectrum * c, 1e-6, _INITIAL_ITERATIONS
        )
        return synthesize_image(solution) + offset
