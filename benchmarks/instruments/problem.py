"""One problem of an instrument suite, and its score."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import odl
import scipy.signal

MAX_SCORE_DB = 40


class MatrixFreeOperator(odl.Operator):
    """A user's operator, defined by two functions of arrays."""

    def __init__(self, domain, range_, apply, apply_adjoint):
        super().__init__(domain, range_, linear=True)
        self._functions = apply, apply_adjoint

    def _call(self, x):
        return np.ascontiguousarray(self._functions[0](x.asarray()))

    @property
    def adjoint(self):
        return MatrixFreeOperator(self.range, self.domain, *self._functions[::-1])


def build_valid_convolution(psf, shape, step=1):
    """Return the convolution without wrap-around or padding, sampled at every ``step`` pixels."""

    def apply(image):
        return scipy.signal.fftconvolve(image, psf, "valid")[::step, ::step]

    def apply_adjoint(data):
        upsampled = np.zeros(np.subtract(shape, psf.shape) + 1)
        upsampled[::step, ::step] = data
        return scipy.signal.fftconvolve(upsampled, np.flip(psf))

    data_space = odl.rn(apply(np.zeros(shape)).shape)
    return MatrixFreeOperator(odl.rn(shape), data_space, apply, apply_adjoint)


@dataclass
class Problem:
    """What a user passes, and the true model, which only the peer gets.

    ``true_forward`` may act on a larger image, of which ``window`` is scored. ``region`` selects
    the scored pixels, and ``other_peers`` return further scores to beat.
    """

    forward: odl.Operator
    data: np.ndarray
    truth: np.ndarray
    options: dict = field(default_factory=dict)
    true_forward: odl.Operator | None = None
    true_weights: np.ndarray | float = 1.0
    huber_threshold: float = np.inf
    window: tuple = ()
    region: object = ...
    other_peers: list[Callable[[Problem], float]] = field(default_factory=list)

    def score_image(self, image):
        """Return the truth's standard deviation over the error in dB; of magnitudes if complex."""
        truth = self.truth
        if np.iscomplexobj(image):
            image, truth = np.abs(image), np.abs(truth)
        error = np.sqrt(np.mean((image - truth)[self.region] ** 2))
        return float(min(20 * np.log10(truth[self.region].std() / (error + 1e-30)), MAX_SCORE_DB))
