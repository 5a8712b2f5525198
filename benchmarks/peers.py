"""This package's operators, composed from the parts of PyLops and SigPy."""

import numpy as np
import pylops
import sigpy


def pylops_circulant(operator):
    shape, real = operator.domain.shape, operator.range.is_real
    dtype = operator.kernel.dtype if real else operator.range.dtype
    multiplier = (np.fft.rfftn if real else np.fft.fftn)(
        np.roll(np.flip(operator.kernel), 1, range(len(shape)))
    )
    if len(shape) == 1:
        fourier = pylops.signalprocessing.FFT(shape, real=real, engine="scipy", dtype=dtype)
    else:
        fourier = pylops.signalprocessing.FFTND(
            shape, range(len(shape)), real=real, engine="scipy", dtype=dtype
        )
    diagonal = pylops.Diagonal(multiplier.ravel(), dtype=multiplier.dtype)
    return (
        pylops.Restriction(operator.domain.size, operator.indices, dtype=dtype)
        @ fourier.H
        @ diagonal
        @ fourier
    )


def sigpy_circulant(operator):
    shape = operator.domain.shape
    multiplier = np.fft.fftn(np.roll(np.flip(operator.kernel), 1, range(len(shape))))
    fourier = sigpy.linop.FFT(shape, center=False)
    return (
        sigpy.linop.Multiply(shape, operator.mask)
        * fourier.H
        * sigpy.linop.Multiply(shape, multiplier)
        * fourier
    )


def pylops_tiles(dictionary):
    """A tiled 2D dictionary as one matrix product and a transposition."""
    rows, columns, count = dictionary.domain.shape
    (_, height, width), dtype = dictionary.atoms.shape, dictionary.atoms.dtype
    product = pylops.MatrixMult(
        dictionary.atoms.reshape(count, -1).T.copy(), otherdims=(rows * columns,), dtype=dtype
    )
    return pylops.Transpose((height, width, rows, columns), (2, 0, 3, 1), dtype=dtype) @ product
