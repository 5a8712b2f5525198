"""The transfer function of an image file. Blur acts on light, and a photograph stores sRGB."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.ndimage

from ..core import checks
from ..core.arrays import Shape
from ..noise.poisson import Poisson
from ..recovery.data_term import DataTerm
from ..recovery.model_selection import Model, search_model
from ..recovery.problem import Problem
from ..recovery.request import Request
from ..recovery.validation import Validator, split_data
from ..selection.constants import CONSTANTS

_LINEAR_SLOPE, _LINEAR_LIMIT, _OFFSET, _EXPONENT = 12.92, 0.04045, 0.055, 2.4  # IEC 61966-2-1
_WHITE_LEVELS = 1, 255, 65535
_WINDOW_SIDE, _MIN_WINDOW_RATIO = 96, 4  # in pixels, and over the side of the PSF
_REFIT_COUNT, _DAMPING = 4, 0.5  # A full step diverges next to deep shadows.


def find_8bit_scale(image: np.ndarray) -> int | None:
    """Return the factor, 1 or 255, that turns an image into integers from 0 to 255, if one does."""
    scale, sample = 255 if image.max() <= 1 else 1, image.ravel()[:: image.size // 10**5 + 1]
    is_integer = np.abs(scale * sample - np.rint(scale * sample)).max() < 1e-3
    return scale if is_integer and image.min() >= 0 and 0 < image.max() <= 255 else None


@dataclass(frozen=True)
class SrgbTransfer:
    """The sRGB curve between light and encoded values. Both have ``white_level`` for white."""

    white_level: float

    def decode_image(self, image: np.ndarray) -> np.ndarray:
        values = image / self.white_level
        curve = ((values.clip(_LINEAR_LIMIT) + _OFFSET) / (1 + _OFFSET)) ** _EXPONENT
        return self.white_level * np.where(values > _LINEAR_LIMIT, curve, values / _LINEAR_SLOPE)

    def encode_image(self, light: np.ndarray) -> np.ndarray:
        values, limit = light / self.white_level, _LINEAR_LIMIT / _LINEAR_SLOPE
        curve = (1 + _OFFSET) * values.clip(limit) ** (1 / _EXPONENT) - _OFFSET
        return self.white_level * np.where(values > limit, curve, values * _LINEAR_SLOPE)

    def compute_slopes(self, image: np.ndarray, axes: Shape) -> np.ndarray:
        """Return the derivative of `encode_image` near each pixel, independent of its own noise."""
        values = scipy.ndimage.uniform_filter(image / self.white_level, 3, axes=axes)
        bases = (values.clip(_LINEAR_LIMIT) + _OFFSET) / (1 + _OFFSET)
        return (1 + _OFFSET) / _EXPONENT * bases ** (1 - _EXPONENT)

    def decode_options(self, options: dict[str, Any], slopes: np.ndarray) -> dict[str, Any]:
        """Return the options for the decoded image. ``noise`` stays in the encoded unit."""
        if isinstance(options["noise"], Poisson | str):
            raise ValueError("noise must not be Poisson with transfer='srgb'; counts are linear")
        options = options | {"data_weights": options["data_weights"] * slopes**2}
        if (bounds := options["bounds"]) is not None:
            sides = checks.bounds(bounds, np.broadcast_shapes(*map(np.shape, bounds)))
            options["bounds"] = tuple(map(self.decode_image, sides))
        if (init := options["init"]) is not None:
            options["init"] = self.decode_image(checks.array("init", getattr(init, "x", init)))
        if callable(callback := options["callback"]):
            options["callback"] = lambda x: callback(
                x.space.element(self.encode_image(x.asarray()))
            )
        return options


def build_srgb_transfer(image: np.ndarray) -> SrgbTransfer:
    """Infer the white level from the maximum. Noise may exceed the level of a float image."""
    for level in _WHITE_LEVELS:
        if image.max() <= 2 * level:
            return SrgbTransfer(level)
    raise ValueError(
        f"image must have a white level in {_WHITE_LEVELS} for transfer='srgb', "
        f"got a maximum of {image.max():.6g}"
    )


def find_contrast_window(image: np.ndarray, psf_shape: Shape) -> tuple[slice, ...]:
    """Return the window with the strongest edges, where the transfer function matters most."""
    sides = np.minimum(np.multiply(psf_shape, _MIN_WINDOW_RATIO).clip(_WINDOW_SIDE), image.shape)
    step = min(sides) // 24 + 1
    edges = np.hypot(*np.gradient(image[::step, ::step])) ** 2
    totals = scipy.ndimage.uniform_filter(edges, np.floor_divide(sides, step), mode="constant")
    centre = step * np.array(np.unravel_index(totals.argmax(), totals.shape))
    starts = (centre - np.floor_divide(sides, 2)).clip(0, np.subtract(image.shape, sides))
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def _predict_nonlinearity(
    problem: Problem, image: np.ndarray, transfer: SrgbTransfer
) -> np.ndarray:
    """Return what blurring light, and not encoded values, adds to the data of a solver's image."""
    encoded, scale = (
        problem.intensity_scale * (image + problem.mean_intensity),
        problem.intensity_scale,
    )
    light, linear = (
        problem.structure.apply(values / scale) * problem.data_units
        for values in (transfer.decode_image(encoded), encoded)
    )
    return ((transfer.encode_image(light) - linear) / problem.data_units).astype(np.float32)


def is_srgb_encoded(request: Request, transfer: SrgbTransfer, max_z_score: float) -> bool:
    """Tell whether the sRGB curve predicts the held-out pixels of a grey image better.

    Both models have the same prior, total variation of the encoded image. The nonlinear one is
    fitted by subtracting the nonlinearity of the current image from the data, repeatedly.
    The loss of sRGB must exceed the other by less than ``max_z_score`` standard errors.
    """
    ((_, _, problem),), options = request.iterate_problems(), request.options
    term = DataTerm(problem, options.noise, None)
    if problem.is_constant or (split := split_data(term, use_thinning=False)) is None:
        return False
    validator = Validator(term, split, None, np.zeros_like(term.outlier_mask))
    linear, path, _ = search_model(Model(validator, options.prior_set, options.update_progress))
    reference, trial = linear.restart_tv(linear, path.best), path.best
    data = problem.data
    for _ in range(_REFIT_COUNT):
        target = problem.data - _predict_nonlinearity(
            problem, trial.state.solver_state.image, transfer
        )
        data = data + _DAMPING * (target - data)
        corrected = term.replace_likelihood(replace(term.likelihood, data=data))
        model = replace(linear, validator=linear.validator.change_term(corrected))
        trial = model.restart_tv(linear, trial)
        change, standard_error = linear.validator.split.compare_errors(
            reference.errors, trial.errors
        )
        if abs(change) > CONSTANTS.max_z_score * standard_error:
            break
    return change < max_z_score * standard_error
