"""The quantization error that an image has kept from a JPEG file."""

import numpy as np
import scipy.fft

_BLOCK_SIZE = 8
_MAX_SIDE = 1024  # pixels that are analysed on each axis
_FREQUENCY_SUMS = np.add.outer(range(_BLOCK_SIZE), range(_BLOCK_SIZE))
_LUMA_WEIGHTS = 0.299, 0.587, 0.114
_STEPS = range(64, 1, -1)  # descending, since multiples of a step are multiples of its divisors
_HIDDEN_STEP = 3  # replaces a step that clipping or colour hides; most of those are 2 to 5
_MIN_Z_SCORE = 3.5  # by which coefficients must cluster at multiples of a step
_MIN_COHERENCE = 0.3  # mean cosine of their phases, which is one for exact multiples
_MIN_BLOCKINESS = 1.5  # differences at block edges over those inside; other files reach 1.1
_MIN_ERROR = 0.6  # a smooth image is still rounded twice, and its colours more coarsely


def _compute_offset_costs(luma: np.ndarray) -> np.ndarray:
    """Return, for each offset on the last axis, a cost that is low if high frequencies vanish."""
    length = (luma.shape[-1] // _BLOCK_SIZE - 1) * _BLOCK_SIZE
    rows = np.stack([luma[:, start : start + length] for start in range(_BLOCK_SIZE)])
    spectra = scipy.fft.dct(rows.reshape(_BLOCK_SIZE, -1, _BLOCK_SIZE), norm="ortho")
    return np.log(np.abs(spectra[..., _BLOCK_SIZE // 2 :]) + 0.3).mean(axis=(1, 2))


def _align_luma(image: np.ndarray) -> np.ndarray:
    """Return the luma from the first corner of a block, for RGB or BGR in any crop or rotation."""
    is_colour = image.ndim == 3
    lumas = [image[..., :3] @ _LUMA_WEIGHTS[::order] for order in (1, -1)] if is_colour else [image]
    costs = np.array([[_compute_offset_costs(a) for a in (luma.T, luma)] for luma in lumas])
    index = costs.min(axis=2).sum(axis=1).argmin()
    row, column = costs[index].argmin(axis=1)
    return lumas[index][row:, column:]


def _transform_blocks(luma: np.ndarray) -> np.ndarray:
    """Return the DCT of each whole block, with the frequencies on the last two axes."""
    blocks = np.lib.stride_tricks.sliding_window_view(luma, (_BLOCK_SIZE, _BLOCK_SIZE))
    return scipy.fft.dctn(blocks[::_BLOCK_SIZE, ::_BLOCK_SIZE] - 128, axes=(2, 3), norm="ortho")


def _estimate_step(aligned: np.ndarray, shifted: np.ndarray) -> int:
    """Return the quantization step of the DC coefficients, or zero if they are not quantized.

    Equal blocks count once. A pattern that shifted blocks share belongs to the scene.
    """
    samples = [np.unique(blocks[..., 0, 0].round(3)) for blocks in (aligned, shifted)]
    threshold = max(_MIN_Z_SCORE / np.sqrt(min(map(len, samples))), _MIN_COHERENCE)
    for step in _STEPS:
        coherence, baseline = (np.cos(2 * np.pi * values / step).mean() for values in samples)
        if coherence - max(baseline, 0) > threshold:
            return step
    return 0


def _has_excess_zeros(aligned: np.ndarray, shifted: np.ndarray) -> bool:
    """Tell whether high frequencies vanish more often in aligned blocks than in shifted ones."""
    zeros, baseline = (np.abs(a[..., _FREQUENCY_SUMS >= 5]) < 0.5 for a in (aligned, shifted))
    return bool(zeros.mean() - baseline.mean() > max(8 * np.sqrt(0.5 / zeros.size), 0.05))


def _has_block_edges(luma: np.ndarray) -> bool:
    """Tell whether differences cluster at the block edges on both axes, as in a smooth sky."""
    for axis in 0, 1:
        differences = np.abs(np.diff(luma, 3, axis)).mean(1 - axis)  # each is centred on an edge
        medians = [np.median(differences[start::_BLOCK_SIZE]) for start in range(_BLOCK_SIZE)]
        if not medians[_BLOCK_SIZE - 2] > _MIN_BLOCKINESS * max(medians[1:4]) > 0:
            return False
    return True


def estimate_jpeg_noise(image: np.ndarray) -> float:
    """Return the RMS quantization error of an image of values 0 to 255; zero if it is no JPEG.

    That is the error which the encoder's step would cause in shifted blocks. It is correlated
    between pixels, so validation would take it for signal.
    """
    if image.shape[2:] not in ((), (3,), (4,)) or min(image.shape[:2]) < 3 * _BLOCK_SIZE:
        return 0.0
    starts = (max(side - _MAX_SIDE, 0) // 2 for side in image.shape[:2])
    luma = _align_luma(image[tuple(slice(start, start + _MAX_SIDE) for start in starts)])
    aligned, shifted = (_transform_blocks(luma[start:, start:]) for start in (0, _BLOCK_SIZE // 2))
    step = _estimate_step(aligned, shifted)
    step = step or _HIDDEN_STEP * (_has_excess_zeros(aligned, shifted) or _has_block_edges(luma))
    if not step:
        return 0.0
    errors = np.mean((shifted - step * np.round(shifted / step)) ** 2, axis=(2, 3))
    varying_mask = (np.abs(shifted) > 0.5).sum(axis=(2, 3)) > 1  # Clipped blocks have no error.
    mean_error = errors.sum(where=varying_mask) / max(varying_mask.sum(), 1)
    return max(float(mean_error) ** 0.5, _MIN_ERROR)
