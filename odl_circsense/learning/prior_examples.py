"""Simulated measurements of random crops, on which a prior is trained."""

import math
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Shape
from ..l1.data_model import DataModel
from ..operators.algebra import Identity
from ..operators.base import ArrayOperator
from ..priors.learned import compute_scale
from .sampling import sample_patches

_COVARIANCE_PATCH_COUNT = 4000
_DENOISING_NOISE_RANGE = 0.4, 4.0  # relative to the RMS coefficient of an image
_MEASUREMENT_NOISE_RANGE = 0.03, 0.3


class Examples(NamedTuple):
    """A batch of problems, each in units of its rule's scale; ``precision`` includes ``weight``."""

    truth: Array
    initial_image: Array
    data: Array
    precision: Array
    weight: Array


class TrainingImages:
    """The images that are not constant, each with the covariance of its patches."""

    def __init__(
        self, images: list[np.ndarray], patch_shape: Shape, rng: np.random.Generator
    ) -> None:
        self.images, self._covariances = [], []
        for image in images:
            patches = sample_patches(
                [image], patch_shape, _COVARIANCE_PATCH_COUNT, axes=range(image.ndim), rng=rng
            )
            patches = arrays.cast(patches.reshape(len(patches), -1), single=False)
            patches = patches - patches[:, :1]  # exactly zero for a constant patch
            if patches.any():
                self.images.append(image)
                self._covariances.append((patches.conj().T @ patches).real / len(patches))
        if not self.images:
            raise ValueError("images must contain some structure, got only constant ones")

    def compute_rms(self, index: int, rows: np.ndarray) -> float:
        """Return the RMS coefficient of an image, for a transform whose first row is the mean."""
        details = rows[1:].astype(float)
        return math.sqrt(np.sum((details @ self._covariances[index]) * details) / len(details))


class ExampleSource:
    """Draws examples for one operator; ``noise`` is in data units, or None for a range."""

    def __init__(
        self,
        images: TrainingImages,
        forward: ArrayOperator,
        noise: float | None,
        rng: np.random.Generator,
    ) -> None:
        self._images, self._forward, self._noise, self._rng = images, forward, noise, rng
        self.shape, self.model = forward.source.shape, DataModel(forward)
        self._is_identity = isinstance(forward, Identity)

    def apply_forward(self, batch: Array, transpose: bool) -> Array:
        """Apply the model's operator to each item, on the back end of its own space."""
        if self._is_identity:
            return arrays.copy(batch)
        layout = self._forward.target if transpose else self._forward.source
        results = [
            arrays.like(self.model.apply(layout.native(item), transpose), batch) for item in batch
        ]
        return arrays.namespace(batch).stack(results)

    def _draw_crop(self, image: np.ndarray) -> np.ndarray:
        """Return a random crop, mirrored at random along each axis unless it is a signal in 1D."""
        origin = self._rng.integers(np.subtract(image.shape, self.shape) + 1)
        crop = image[tuple(map(slice, origin, origin + self.shape, strict=True))]
        if crop.ndim > 1:
            crop = np.flip(crop, tuple(np.flatnonzero(self._rng.integers(2, size=crop.ndim))))
        return arrays.cast(crop, single=False, complex_=self._forward.source.is_complex)

    def _draw_example(self, rows: np.ndarray) -> Examples:
        rng, model, target = self._rng, self.model, self._forward.target
        index = int(rng.integers(len(self._images.images)))
        rms = self._images.compute_rms(index, rows)
        if self._noise is None:
            limits = _DENOISING_NOISE_RANGE if self._is_identity else _MEASUREMENT_NOISE_RANGE
            noise = rms * math.exp(rng.uniform(*np.log(limits)))
        else:
            noise = self._noise / model.gain
        scale = compute_scale(rms, noise)
        truth, noise = self._draw_crop(self._images.images[index]) / scale, noise / scale
        errors = rng.standard_normal(target.shape)
        if target.is_complex:
            errors = (errors + 1j * rng.standard_normal(target.shape)) / math.sqrt(2)
        data = model.apply(truth, False) + model.convert_data(noise * model.gain * errors)
        initial_image = data
        if not self._is_identity:
            initial_image = model.estimate_image(data, tuple(range(truth.ndim)))
        weight = max(noise**2, 1e-6)
        precision = np.broadcast_to(model.precision.factor / weight, target.shape)
        return Examples(truth, initial_image, data, precision, np.array(weight))

    def draw_examples(self, count: int, rows: np.ndarray) -> Examples:
        """Return a batch in single precision; ``rows`` is the matrix of the current transform."""
        examples = [self._draw_example(rows) for _ in range(count)]
        fields = zip(*examples, strict=True)
        return Examples._make(arrays.cast(np.stack(field), single=True) for field in fields)
