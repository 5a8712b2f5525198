"""Dense twins of the operators, written straight from their definitions, and test images."""

import itertools

import numpy as np
import odl
import pywt
import scipy.signal

WEIGHTINGS = ["none", "cells", "nodes", "array"]
DTYPES = ["float64", "float32", "complex128", "complex64"]


def make_space(shape, dtype="float64", weighting="cells", **options):
    if weighting == "none":
        return odl.tensor_space(shape, dtype=dtype, **options)
    if weighting == "array":
        weights = 0.5 + np.random.default_rng(1).random(shape)
        weights = weights.astype(np.finfo(dtype).dtype)
        return odl.tensor_space(shape, dtype=dtype, weighting=weights, **options)
    nodes = weighting == "nodes" and min(shape) > 1
    corner = 0.7 + np.arange(len(shape))
    return odl.uniform_discr(0 * corner, corner, shape, dtype=dtype, nodes_on_bdry=nodes, **options)


def draw(rng, shape, complex_=False):
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if complex_ else values


def matrix_of(operator):
    units = np.eye(operator.domain.size).reshape(-1, *operator.domain.shape)
    return np.array([operator(unit).asarray().ravel() for unit in units]).T


def lags(shape):
    """``i - j`` on each axis, for rows i and columns j in C order."""
    return [np.subtract.outer(i, i) for i in np.indices(shape).reshape(len(shape), -1)]


def circulant_matrix(kernel):
    return kernel[tuple(-lag for lag in lags(kernel.shape))]


def toeplitz_matrix(kernel):
    shape = tuple((n + 1) // 2 for n in kernel.shape)
    return kernel[tuple(n - 1 + lag for n, lag in zip(shape, lags(shape), strict=True))]


def camera_matrix(shape, psf, bins, binning):
    sensor_shape = np.multiply(bins, binning)
    split = np.column_stack([bins, binning]).ravel()
    columns = []
    for unit in np.eye(np.prod(shape)).reshape(-1, *shape):
        full = np.pad(scipy.signal.convolve(unit, psf), max(sensor_shape))
        corner = (full.shape - sensor_shape) // 2
        seen = full[tuple(map(slice, corner, corner + sensor_shape, strict=True))]
        columns.append(seen.reshape(split).mean(tuple(range(1, len(split), 2))).ravel())
    return np.array(columns).T


def positions(size, patch, stride):
    return sorted({*range(0, size - patch + 1, stride), size - patch})


def dictionary_matrix(shape, atoms, stride=None):
    patch = atoms.shape[1:]
    by_axis = []
    for n, p, s in zip(shape, patch, stride or patch, strict=True):
        if s == p:  # section 4 of the paper: border tiles take the atom's last entries
            by_axis.append([(i, min(p, n - i)) for i in range(0, n, p)])
        else:
            by_axis.append([(i, p) for i in positions(n, p, s)])
    columns = []
    for tile in itertools.product(*by_axis):
        for atom in atoms:
            image = np.zeros(shape, atoms.dtype)
            part = atom[tuple(slice(-length, None) for _, length in tile)]
            image[tuple(slice(i, i + length) for i, length in tile)] = part
            columns.append(image.ravel())
    return np.array(columns).T


def transform_matrix(shape, rows, patch, stride=None):
    pixels = np.eye(np.prod(shape)).reshape(*shape, -1)
    blocks = []
    for corner in itertools.product(*map(positions, shape, patch, stride or patch, strict=True)):
        window = pixels[tuple(slice(i, i + p) for i, p in zip(corner, patch, strict=True))]
        blocks.append(rows @ window.reshape(len(rows), -1))
    return np.vstack(blocks)


def centred_dft(x, axes=None):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)


def nonuniform_matrix(shape, points):
    pixels = np.indices(shape).reshape(len(shape), -1).T - np.array(shape) // 2
    turns = points.reshape(-1, len(shape)) @ (pixels / shape).T
    return np.exp(-2j * np.pi * turns) / np.sqrt(np.prod(shape))


def assert_close(actual, expected, tol=1e-12):
    actual, expected = (
        np.asarray(getattr(v, "asarray", lambda v=v: v)()) for v in (actual, expected)
    )
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tol * np.linalg.norm(expected)


def assert_equals_matrix(operator, matrix, rng):
    """Check values, linearity, the adjoint (by ODL's own inner products) and the norm bound."""
    domain, range_ = operator.domain, operator.range
    tol = (
        1e-5 if "32" in domain.dtype_identifier or "complex64" in domain.dtype_identifier else 1e-12
    )
    x, other = (domain.element(draw(rng, domain.shape, domain.is_complex)) for _ in range(2))
    y = range_.element(draw(rng, range_.shape, range_.is_complex))
    scale = np.linalg.norm(matrix) * np.linalg.norm(x.asarray())
    assert (
        np.linalg.norm(operator(x).asarray().ravel() - matrix @ x.asarray().ravel()) <= tol * scale
    )
    assert operator(x).dtype == range_.dtype
    bound = operator.norm()
    mixed = operator(2 * x + other) - 2 * operator(x) - operator(other)
    assert mixed.norm() <= 10 * tol * bound * (x.norm() + other.norm())
    difference = operator(x).inner(y) - x.inner(operator.adjoint(y))
    if domain.is_real:
        difference = np.real(difference)
    assert abs(difference) <= tol * bound * x.norm() * y.norm()
    assert operator.adjoint.adjoint is operator
    assert bound >= true_norm(operator, matrix) * (1 - 10 * tol)


def true_norm(operator, matrix):
    def roots(space):
        units = np.eye(space.size).reshape(-1, *space.shape)
        return np.array([space.element(unit).norm() for unit in units]) if space.is_weighted else 1

    weighted = np.reshape(roots(operator.range), (-1, 1)) * matrix / roots(operator.domain)
    if operator.domain.is_real:
        weighted = np.vstack([weighted.real, weighted.imag])
    return np.linalg.norm(weighted, 2)


def photograph(size=96):
    return pywt.data.camera()[::2, ::2][30 : 30 + size, 70 : 70 + size] / 255


def training_images():
    return [pywt.data.ascent()[::2, ::2] / 255, pywt.data.aero()[::2, ::2] / 255]


def psnr(result, truth):
    values = result.asarray() if hasattr(result, "asarray") else result
    return 10 * np.log10(np.abs(truth).max() ** 2 / np.mean(np.abs(values - truth) ** 2))
