"""The mean squared error of the best linear estimate of a Gaussian scene behind a mask."""

import math
from functools import reduce

import numpy as np
import odl
import scipy.fft
import scipy.ndimage

from ..core import arrays, fft, spectra
from ..core.arrays import Shape
from ..operators.camera import ConvolutionOperator

_MOST_ITERATIONS = 300
_SMOOTHING = 1.5  # in frequencies; the sensor's edges blur a mask's spectrum by about this much


class WideError:
    """The error for a scene and a sensor without edges, in closed form.

    Binning folds groups of frequencies onto one. With the scene's spectrum S and the power P that
    reaches the data, each group leaves ``sum(S) - sum(P S) / (sum(P) + noise)``.

    The scene has a mean of one. ``spectrum`` lies on a grid that is a multiple of ``binning``, and
    ``gain`` is the counts that one open pixel of the mask adds to a datum.
    """

    def __init__(self, spectrum: np.ndarray, gain: float, read_noise: float, binning: Shape):
        self.spectrum, self.gain, self.read_noise = spectrum, gain, read_noise
        self.binning = binning
        pairs = list(zip(binning, spectrum.shape, strict=True))
        self._split = [size for b, n in pairs for size in (b, n // b)]
        box = reduce(np.multiply.outer, [abs(np.fft.fft(np.ones(b) / b, n)) ** 2 for b, n in pairs])
        self._passed = gain**2 / math.prod(binning) * box * spectrum

    def _folded(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self._split).sum(tuple(range(0, len(self._split), 2)))

    def powers(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P, and the spectrum of the noisy data."""
        padding = [(0, n - p) for n, p in zip(self.spectrum.shape, mask.shape, strict=True)]
        power = np.abs(fft.dft(np.pad(mask, padding))) ** 2 * self._passed
        return power, self._folded(power) + self.gain * mask.sum() + self.read_noise**2

    def __call__(self, mask: np.ndarray) -> float:
        power, total = self.powers(mask)
        recovered = self._folded(power * self.spectrum) / total
        return float((self.spectrum.sum() - recovered.sum()) / self.spectrum.size)


class _CosineFilter:
    """A covariance that has a given spectrum on an image with mirrored borders."""

    def __init__(self, spectrum: np.ndarray, shape: Shape) -> None:
        for axis in range(spectrum.ndim):
            spectrum = (spectrum + np.roll(np.flip(spectrum, axis), 1, axis)) / 2
        doubled = spectra.resampled(spectrum, tuple(2 * n for n in shape))
        self.gains = doubled[tuple(map(slice, shape))].astype(np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return scipy.fft.idctn(scipy.fft.dctn(x, norm="ortho") * self.gains, norm="ortho")


class SensorError:
    """The error for a scene of ``shape`` on a sensor of the same size, by random probes.

    It is the mean diagonal entry of the posterior covariance ``C = S - S A' K^-1 A S``, for the
    covariance ``K = A S A' + N`` of the data. For a white probe z, take ``v = K^-1 A S z`` and
    ``u = C z``. Then ``z' u`` estimates the trace, and ``v' dN v - 2 v' dA u`` its change.
    """

    def __init__(self, wide: WideError, shape: Shape) -> None:
        self._wide, self._shape = wide, shape
        self._prior = _CosineFilter(wide.spectrum, shape)
        self._ones = np.ones(shape, np.float32)

    def _camera(self, shape: Shape, psf: np.ndarray) -> ConvolutionOperator:
        return ConvolutionOperator(
            odl.rn(shape, dtype="float32"),
            self._wide.gain * psf,
            sensor_shape=self._shape,
            binning=self._wide.binning,
            axes=range(len(shape)),
        )

    def _solve(
        self, mask: np.ndarray, probe: np.ndarray, slack: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find u and v by conjugate gradients, to a residual of ``slack`` times ``N v``."""
        camera = self._camera(self._shape, mask)
        counts = camera.apply(self._ones)
        noise = np.maximum(counts, 1e-3 * counts.max()) + self._wide.read_noise**2
        total = scipy.ndimage.gaussian_filter(self._wide.powers(mask)[1], _SMOOTHING, mode="wrap")
        precondition = _CosineFilter(1 / total, noise.shape)
        residual = camera.apply(self._prior(probe))
        v, direction, previous = np.zeros_like(noise), np.zeros_like(noise), 1.0
        for _ in range(_MOST_ITERATIONS):
            if np.sum(residual**2 / noise) <= slack**2 * np.sum(v**2 * noise):
                break
            descent = precondition(residual)
            energy = arrays.inner(residual, descent)
            direction, previous = descent + energy / previous * direction, energy
            change = camera.apply(self._prior(camera.apply_transpose(direction)))
            change += noise * direction
            length = energy / arrays.inner(direction, change)
            v += length * direction
            residual = residual - length * change
        return self._prior(probe - camera.apply_transpose(v)), v

    def probe(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a probe. Signs of cosines leave no variance to the diagonal of C in their basis."""
        return scipy.fft.idctn(rng.choice(np.array([-1, 1], np.float32), self._shape), norm="ortho")

    def __call__(self, mask: np.ndarray, probe: np.ndarray, slack: float) -> float:
        return arrays.inner(probe, self._solve(mask, probe, slack)[0]) / probe.size

    def with_gradient(
        self, mask: np.ndarray, probe: np.ndarray, slack: float
    ) -> tuple[float, np.ndarray]:
        """Estimate the error of a grey mask, and its gradient."""
        u, v = self._solve(mask, probe, slack)
        # Convolution commutes: as a function of the mask, A u is a camera whose PSF is u.
        gradient = self._camera(mask.shape, self._ones).apply_transpose(v**2)
        gradient -= 2 * self._camera(mask.shape, u).apply_transpose(v)
        return arrays.inner(probe, u) / probe.size, gradient / probe.size
