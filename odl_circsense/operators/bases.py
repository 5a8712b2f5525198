"""Orthonormal patch bases, as matrices that act on patches in C order."""

import math
from functools import reduce
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

from ..core import arrays, checks
from ..core.arrays import Shape


def basis_matrix(basis: Any, patch_shape: Shape) -> np.ndarray:
    """Return Phi for ``"dct"``, ``"hadamard"``, an orthogonal wavelet's name, or a matrix."""
    size = math.prod(patch_shape)
    checks.dense_size("a patch", size, "use a smaller patch_shape")
    if not isinstance(basis, str):
        matrix = arrays.cast(checks.array("basis", basis, shape=(size, size)), single=False)
        error = np.abs(matrix @ matrix.conj().T - np.eye(size)).max()
        if error > 1e-5:
            raise ValueError(f"basis must be orthonormal, got |Phi Phi^H - I| up to {error:.2g}")
        return matrix
    if basis == "hadamard" and size & (size - 1):
        raise ValueError(f'basis "hadamard" needs sides that are powers of 2, got {patch_shape}')
    if basis in SEPARABLE_BASES:
        return reduce(np.kron, map(SEPARABLE_BASES[basis], patch_shape))
    return _wavelet_matrix(basis, patch_shape)


def dct_matrix(size: int) -> np.ndarray:
    """Return the orthonormal DCT-II matrix."""
    return scipy.fft.dct(np.eye(size), axis=0, norm="ortho")


def _build_hadamard_matrix(size: int) -> np.ndarray:
    return scipy.linalg.hadamard(size) / math.sqrt(size)


SEPARABLE_BASES = {"dct": dct_matrix, "hadamard": _build_hadamard_matrix}
"""For each basis that is a Kronecker product, the function that builds the factor of one axis."""


def _wavelet_matrix(name: str, patch_shape: Shape) -> np.ndarray:
    """Split the periodic approximation band for as long as one of its sides is even."""
    import pywt

    # PyWavelets calls dmey orthogonal, but its finite filter only approximates that.
    if (
        name not in set(pywt.wavelist(kind="discrete")) - {"dmey"}
        or not pywt.Wavelet(name).orthogonal
    ):
        raise ValueError(
            'basis must be "dct", "hadamard", the name of an orthogonal PyWavelets wavelet or an '
            f"orthonormal matrix, got {name!r}"
        )
    if all(p % 2 for p in patch_shape):
        raise ValueError(f"basis {name!r} needs a patch with an even side, got {patch_shape}")
    size = math.prod(patch_shape)
    columns = np.eye(size).reshape(*patch_shape, size)
    band = list(patch_shape)
    while even := [axis for axis, side in enumerate(band) if side % 2 == 0]:
        view = columns[tuple(map(slice, band))]
        for axis in even:
            view[...] = np.concatenate(pywt.dwt(view, name, "periodization", axis), axis)
            band[axis] //= 2
    return columns.reshape(size, size)
