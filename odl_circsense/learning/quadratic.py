"""The quadratic program (12)/(22) of Xu, Yin and Osher, in dense and matrix-free form.

With ``S = Psi Psi^H`` and the circulant ``T = C^H C`` of eigenvalues ``z``, the objective is
``tr(T S T S) / 2 - tr(T S) = z.A z / 2 - f.z``. Frequencies are in the order of ``fftn(kernel)``.
"""

import itertools
import math
from collections import defaultdict
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from ..core import arrays, checks, fft, patches, spaces, spectra
from ..core.arrays import Shape
from ..core.threads import chunks, parallel_map
from ..operators.base import ArrayOperator
from ..operators.dictionary import PatchDictionary
from ..operators.foreign import as_matrix, dense_matrix

_WINDOW_BYTES = 4e9
_SCRATCH_TABLES = 4  # spectra and copies that exist while one table is computed
_CHUNK_ENTRIES = 2**16
_MIN_MERGED_WINDOWS = 16  # a product with fewer windows is bound by reading its matrix
_MAX_MERGED_BYTES = 5e8


class Quadratic:
    """The linear term ``f``, and products with the Hessian ``A``."""

    linear: np.ndarray

    def hessian(self, z: np.ndarray) -> np.ndarray:
        """Return ``A z``."""
        raise NotImplementedError

    def folded_hessian(self, half: np.ndarray) -> np.ndarray:
        """Return `hessian` for the symmetric spectrum of a real kernel, both `spectra.folded`."""
        return spectra.folded(self.hessian(spectra.unfolded(half, self.linear.shape)))


def one_block(dictionary: Any) -> ArrayOperator:
    """Return a dictionary as a matrix, without the batch axes of a `PatchDictionary`."""
    plain = as_matrix("dictionary", dictionary)
    if isinstance(plain, PatchDictionary) and plain.grid.extent != plain.grid.shape:
        space = spaces.unweighted(plain.range, plain.grid.extent, complex_=plain.range.is_complex)
        return PatchDictionary(space, plain.atoms, stride=plain.stride)
    return plain


def apply_covariance(dictionary: ArrayOperator, image: np.ndarray) -> np.ndarray:
    """Return ``Psi Psi^H image``, where the columns of Psi are the images of unit coefficients."""
    coefficients = dictionary.apply_transpose(image)
    if dictionary.target.is_complex and not dictionary.source.is_complex:
        # The transpose gives only the real part of Psi^H image.
        imaginary_part = dictionary.apply_transpose(-1j * image)
        return dictionary.apply(coefficients) + 1j * dictionary.apply(imaginary_part)
    if dictionary.source.is_complex and not dictionary.target.is_complex:
        coefficients = coefficients.real.astype(coefficients.dtype)
    return dictionary.apply(coefficients)


def covariance(dictionary: ArrayOperator, alternative: str) -> np.ndarray:
    """Return the dense matrix ``Psi Psi^H``."""
    checks.dense_size("the range of dictionary", dictionary.target.size, alternative)
    return dense_matrix(partial(apply_covariance, dictionary), dictionary.target)


def in_frequencies(matrix: np.ndarray, shape: Shape) -> np.ndarray:
    """Return ``F^H matrix F`` for the unitary DFT of arrays of ``shape``."""
    ndim = len(shape)
    blocks = scipy.fft.ifftn(matrix.reshape(shape * 2), axes=range(ndim), norm="ortho")
    blocks = fft.dft(blocks, ndim, scratch=True)
    blocks /= math.sqrt(math.prod(blocks.shape[-ndim:]))
    return blocks.reshape(matrix.shape)


class DenseQuadratic(Quadratic):
    """The program for any covariance matrix."""

    def __init__(self, covariance: np.ndarray, shape: Shape) -> None:
        spectral = in_frequencies(covariance, shape)
        self.linear = spectral.diagonal().real.reshape(shape).copy()
        self._matrix = np.abs(spectral) ** 2

    def hessian(self, z: np.ndarray) -> np.ndarray:
        return (self._matrix @ z.ravel()).reshape(z.shape)


class _WindowMap(NamedTuple):
    """A matrix from the lags at ``input_offsets`` of a window to those at ``output_offsets``."""

    matrix: np.ndarray
    input_offsets: np.ndarray
    output_offsets: np.ndarray


type _Task = tuple[_WindowMap, np.ndarray, np.ndarray]
"""A map, the flat corners of the windows that it applies to, and their pair counts."""


class TiledQuadratic(Quadratic):
    """The program for a tiled `PatchDictionary`, in time and memory linear in the pixels.

    ``A z`` is the DFT of the sums of ``S T S`` along its circular diagonals. S has one Gram block
    for each tile, so block (a, b) of ``S T S`` reads, and adds to, only the window of ``2 p - 1``
    lags around the offset between the tiles. One matrix maps window to window for each pair of
    tile classes (inner, edge, corner); pairs of tiles at the same offset share one product.

    On an axis that tiles do not divide, inner-inner and inner-edge pairs lie at the same offsets.
    Their matrices are summed first, once for each offset on that axis, which halves the products.
    """

    def __init__(self, dictionary: PatchDictionary) -> None:
        grid = dictionary.grid
        self._shape, self._patch = grid.extent, grid.patch_shape
        self._window = tuple(2 * p - 1 for p in self._patch)
        self._padded = tuple(n + w - 1 for n, w in zip(self._shape, self._window, strict=True))
        axes = range(len(self._shape))
        self._offsets = patches.patch_offsets(self._padded, self._window, axes)

        by_axis = [
            [(first[:-1], 0), (first[-1:], overhang)] if overhang else [(first, 0)]
            for first, overhang in zip(grid.starts, grid.overhang, strict=True)
        ]
        classes = [tuple(zip(*choice, strict=True)) for choice in itertools.product(*by_axis)]
        atoms = arrays.cast(dictionary.atoms, single=False)
        table_bytes = atoms.itemsize * len(self._offsets) ** 2
        needed = table_bytes * (len(classes) * (len(classes) + 1) // 2 + _SCRATCH_TABLES)
        if needed > _WINDOW_BYTES:
            raise ValueError(
                f"dictionary must have smaller patches: {self._patch} on {self._shape} needs "
                f"{needed / 1e9:.1f} GB, above {_WINDOW_BYTES / 1e9:.1f} GB; an image size that "
                "the patches divide needs least"
            )
        self._real = not arrays.is_complex(atoms)
        grams = [self._gram(atoms, overhangs) for _, overhangs in classes]
        self._tasks: list[_Task] = []
        partial_axes = [axis for axis in axes if grid.overhang[axis]]
        merged_axis = min(partial_axes, key=grid.counts.__getitem__, default=0)
        merged_table_count = grid.counts[merged_axis] * len(classes) ** 2 // 4
        if (
            partial_axes
            and math.prod(grid.counts) >= _MIN_MERGED_WINDOWS * grid.counts[merged_axis]
            and table_bytes * merged_table_count <= _MAX_MERGED_BYTES
        ):
            self._add_merged_tasks(grams, classes, merged_axis)
        else:
            for a, b in itertools.combinations_with_replacement(range(len(classes)), 2):
                matrix = self._correlate_grams(grams[a], grams[b])
                self._add_pair_tasks(matrix, classes[a][0], classes[b][0])

        sums = np.zeros(self._shape, atoms.dtype)
        places = np.indices(self._patch).reshape(len(self._patch), -1)
        lags = tuple(np.subtract.outer(i, i) for i in places)
        for gram, (firsts, _) in zip(grams, classes, strict=True):
            np.add.at(sums, lags, math.prod(map(len, firsts)) * gram.reshape(lags[0].shape))
        self.linear = fft.inverse_dft(sums.copy(), sums.shape).real.copy()

    def _gram(self, atoms: np.ndarray, overhangs: Shape) -> np.ndarray:
        inside = (slice(None), *(slice(overhang, None) for overhang in overhangs))
        cropped = np.zeros_like(atoms)
        cropped[inside] = atoms[inside]
        return np.tensordot(cropped, cropped.conj(), (0, 0))

    def _correlate_grams(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return ``M[p - q, i - j] = sum left[i, p] right[q, j]``: a cross-correlation."""
        size = self._window * 2
        there, back = (
            (scipy.fft.rfftn, scipy.fft.irfftn) if self._real else (scipy.fft.fftn, scipy.fft.ifftn)
        )
        correlation = back(there(left.conj(), size) * there(np.flip(right), size), size)
        return correlation.reshape(len(self._offsets), -1)

    def _count_pairs(self, left: Any, right: Any) -> list[np.ndarray]:
        """Return, for each axis, the number of tile pairs at each offset."""
        return list(map(_pair_counts, left, right, self._shape, strict=True))

    def _locate_windows(self, histograms: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat corner and the pair count of each window that has tile pairs."""
        offsets = [np.flatnonzero(histogram) for histogram in histograms]
        counts = reduce(np.multiply.outer, map(np.take, histograms, offsets, strict=True))
        return patches.flat_indices(self._padded, offsets, range(len(offsets))), counts.ravel()

    def _add_tasks(self, matrix: np.ndarray, corners: np.ndarray, counts: np.ndarray) -> None:
        """Add chunks of windows, without the lags that cropped border tiles leave at zero."""
        magnitudes = np.abs(matrix)
        inputs, outputs = (
            np.flatnonzero(magnitudes.max(axis) >= 1e-14 * magnitudes.max()) for axis in (1, 0)
        )
        window_map = _WindowMap(
            matrix[np.ix_(inputs, outputs)], self._offsets[inputs], self._offsets[outputs]
        )
        for part in chunks(len(corners), max(_CHUNK_ENTRIES // len(inputs), 64)):
            self._tasks.append((window_map, corners[part], counts[part, None]))

    def _add_merged_tasks(self, grams: list[np.ndarray], classes: list[Any], axis: int) -> None:
        """Add tasks for each offset on ``axis`` and each pair of classes on the other axes."""
        size, stride = self._shape[axis], math.prod(self._padded[axis + 1 :])
        windows, terms = {}, defaultdict(list)
        for a, b in itertools.product(range(len(classes)), repeat=2):
            matrix = self._correlate_grams(grams[a], grams[b])
            histograms = self._count_pairs(classes[a][0], classes[b][0])
            counts, histograms[axis] = histograms[axis], np.ones(1)
            other_overhangs = tuple(np.delete([classes[a][1], classes[b][1]], axis, 1).flat)
            windows[other_overhangs] = self._locate_windows(histograms)
            # Offset -i adds the conjugate mirror image of offset i: the same real spectrum.
            for offset in np.flatnonzero(counts[: size // 2 + 1]):
                multiplicity = 2 if 2 * offset % size else 1
                terms[other_overhangs, offset].append((multiplicity * counts[offset], matrix))
        for (other_overhangs, offset), summands in terms.items():
            corners, counts = windows[other_overhangs]
            merged = reduce(np.add, (weight * matrix for weight, matrix in summands))
            self._add_tasks(merged, corners + offset * stride, counts)

    def _add_pair_tasks(self, matrix: np.ndarray, left: Any, right: Any) -> None:
        """Add the tasks for two classes of tiles, given by their positions on each axis."""
        corners, counts = self._locate_windows(self._count_pairs(left, right))
        # Pair (b, a) adds the conjugate mirror image of pair (a, b): the same real spectrum.
        if left is right:
            positions = np.unravel_index(corners, self._padded)
            mirror = np.ravel_multi_index(
                [-i % n for i, n in zip(positions, self._shape, strict=True)], self._padded
            )
            counts = counts * (1 + np.sign(mirror - corners))
            corners, counts = corners[counts > 0], counts[counts > 0]
        else:
            counts = 2 * counts
        self._add_tasks(matrix, corners, counts)

    def hessian(self, z: np.ndarray) -> np.ndarray:
        """Return ``A z``; with real atoms ``z`` must be symmetric, as the optimum is."""
        if self._real:
            return spectra.unfolded(self.folded_hessian(spectra.folded(z)), z.shape)
        return fft.inverse_dft(self._diagonal_sums(fft.dft(z / z.size)), z.shape).real

    def folded_hessian(self, half: np.ndarray) -> np.ndarray:
        if not self._real:
            return super().folded_hessian(half)
        lags = fft.inverse_dft(half, self._shape, real=True)
        return fft.dft(self._diagonal_sums(lags), real=True).real / lags.size

    def _diagonal_sums(self, lags: np.ndarray) -> np.ndarray:
        """Sum ``S T S`` along its circular diagonals, for the T that has these lags."""
        padded = np.pad(lags, [(p - 1, p - 1) for p in self._patch], "wrap").ravel()

        def map_windows(task: _Task) -> np.ndarray:
            window_map, corners, counts = task
            rows = np.empty((len(corners), len(window_map.matrix)), padded.dtype)
            patches.gather(padded, corners, window_map.input_offsets, rows)
            rows *= counts
            return rows @ window_map.matrix

        total = np.zeros_like(padded)
        for first in range(0, len(self._tasks), 32):  # bounds the windows held at once
            tasks = self._tasks[first : first + 32]
            for task, rows in zip(tasks, parallel_map(map_windows, tasks), strict=True):
                patches.scatter(total, task[1], task[0].output_offsets, rows)
        sums = total.reshape(self._padded)
        for axis, p in enumerate(self._patch):  # the transpose of the padding
            padding = np.moveaxis(sums, axis, 0)
            size = len(padding) - 2 * (p - 1)
            before, inside, after = np.split(padding, [p - 1, p - 1 + size])
            inside[size - (p - 1) :] += before
            inside[: p - 1] += after
            sums = np.moveaxis(inside, 0, axis)
        return sums


def _pair_counts(left: np.ndarray, right: np.ndarray, size: int) -> np.ndarray:
    """Count the pairs of tile positions at each offset ``left - right`` modulo ``size``."""
    counts = [np.fft.rfft(np.bincount(first, minlength=size)) for first in (left, right)]
    return np.fft.irfft(counts[0] * counts[1].conj(), size).round()


def quadratic_for(dictionary: ArrayOperator) -> Quadratic:
    """Return the cheapest form of the program for a dictionary without batch axes."""
    if isinstance(dictionary, PatchDictionary) and dictionary.is_tiled:
        if dictionary.grid.patch_shape != dictionary.grid.extent:
            return TiledQuadratic(dictionary)
        atoms = arrays.cast(dictionary.rows.matrix, single=False)
        checks.dense_size("an atom", len(atoms), "use smaller patches")
        return DenseQuadratic(atoms @ atoms.conj().T, dictionary.target.shape)
    alternative = "a tiled PatchDictionary works at any size"
    return DenseQuadratic(covariance(dictionary, alternative), dictionary.target.shape)
