"""Transposes for those of ODL's operators whose own adjoints crash or are beyond correction."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import odl
import pywt
import scipy.fft
import scipy.sparse
from odl.core.discr.diff_ops import finite_diff
from odl.core.discr.discr_utils import per_axis_interpolator

from ..core import arrays
from ..core.arrays import Array, Constant
from ..core.threads import compiled
from .projector import Projector, is_planar

type Function = Callable[[Array], Array]
type Plain = Callable[[odl.Operator], Function]
"""Turns an ODL operator into a function of arrays."""


class Repair(NamedTuple):
    """``M^H`` on plain arrays of any back end, and ``M`` too where ODL's own call is slow."""

    transpose: Function
    apply: Function | None = None


class _AxisMatrix:
    """A real sparse matrix that acts on one axis of an array."""

    def __init__(self, matrix: Any, axis: int) -> None:
        self._matrix, self._axis = scipy.sparse.csr_array(matrix), axis
        self._single = self._matrix.astype("float32")
        entries = self._matrix.tocoo()
        self._rows, self._columns = (Constant(i.astype(np.int64)) for i in entries.coords)
        self._values = Constant(entries.data[:, None])

    def __call__(self, x: Array) -> Array:
        moved = x.swapaxes(0, self._axis)
        lines = moved.reshape(len(moved), -1)
        if isinstance(x, np.ndarray):
            out = (self._single if arrays.is_single(x) else self._matrix) @ lines
        else:
            terms = lines[self._columns.like(x)] * self._values.like(x)
            out = arrays.zeros((self._matrix.shape[0], lines.shape[1]), x)
            out.index_add_(0, self._rows.like(x), terms)
        return arrays.cast(out.reshape(-1, *moved.shape[1:]).swapaxes(0, self._axis))


def _read_band(function: Function, size: int, reach: int) -> Any:
    """Return the sparse matrix of a function of vectors, from ``3 reach`` pairs of calls.

    Each output may depend on ``reach`` adjacent inputs, and on as many at either end. It then
    sees one tooth of a comb, and a second comb with numbered teeth tells which.
    """
    places = np.arange(size)
    inner = (places >= reach) & (places < size - reach)
    combs = np.where(inner, -1 - places % reach, places)
    rows, columns, entries = [], [], []
    for teeth in (combs == comb for comb in np.unique(combs)):
        values, numbered = function(1.0 * teeth), function(1.0 * teeth * places)
        rows.append(np.flatnonzero(np.abs(values) > 1e-13 * np.abs(values).max()))
        entries.append(values[rows[-1]].astype(float))
        columns.append((numbered[rows[-1]] / entries[-1]).round().clip(0, size - 1).astype(int))
    coordinates = np.concatenate(rows), np.concatenate(columns)
    return scipy.sparse.csr_array((np.concatenate(entries), coordinates), (len(values), size))


def _in_turn(steps: list[_AxisMatrix], x: Array) -> Array:
    return reduce(lambda values, step: step(values), steps, x)


def _impulse(space: Any, axes: list[int], step: int | None = None) -> np.ndarray:
    """Return ones at the origin of ``axes``, or one place further on the axis ``step``."""
    impulse = np.zeros(space.shape, space.dtype_identifier)
    index = [int(a == step) % n if a in axes else slice(None) for a, n in enumerate(space.shape)]
    impulse[tuple(index)] = 1
    return impulse


def _fourier(operator: Any, plain: Plain) -> Repair:
    """All of ODL's Fourier transforms are a DFT between two diagonals, which impulses reveal."""
    space, apply = operator.domain, plain(operator)
    axes = [int(a) % space.ndim for a in operator.axes]
    after, before = apply(_impulse(space, axes)), np.ones(())
    for axis in axes:
        turn = np.angle(apply(_impulse(space, axes, axis)).flat[0] / after.flat[0])
        ramp = np.exp(1j * turn * np.arange(space.shape[axis]))
        before = before * ramp.reshape(-1, *[1] * (space.ndim - axis - 1))
    first, last = Constant(after.conj()), Constant(before.conj())
    sizes = [space.shape[axis] for axis in axes]

    def transpose(y: Array) -> Array:
        fft = scipy.fft if isinstance(y, np.ndarray) else arrays.namespace(y).fft
        dft = fft.fftn if operator.sign == "+" else partial(fft.ifftn, norm="forward")
        return last.like(y) * dft(first.like(y) * y, s=sizes, axes=axes)

    return Repair(transpose)


def _inverse_fourier(operator: Any, plain: Plain) -> Repair:
    """The rows of the forward transform are orthogonal: divide it by their squared norms."""
    space, forward = operator.range, plain(operator.inverse)
    axes = [int(a) % space.ndim for a in operator.axes]
    sizes = np.abs(forward(_impulse(space, axes))).astype(float)
    gains = 1 / (sizes**2 * math.prod(space.shape[axis] for axis in axes))
    if operator.halfcomplex:  # these frequencies stand for their mirror images too
        np.moveaxis(gains, axes[-1], 0)[1 : (space.shape[axes[-1]] + 1) // 2] *= 2
    scaling = arrays.Scaling(gains)
    return Repair(lambda x: scaling(forward(x)))


def _sampling(operator: Any, plain: Plain) -> Repair:
    shape = operator.domain.shape
    places = np.ravel_multi_index([np.asarray(p) for p in operator.sampling_points], shape).ravel()
    entries = plain(operator)(np.ones(shape)).real, (places, np.arange(len(places)))
    spread = _AxisMatrix(scipy.sparse.coo_array(entries, (math.prod(shape), len(places))), 0)
    return Repair(lambda y: spread(y).reshape(shape))


def _interpolation(nodes: np.ndarray, points: np.ndarray, interp: str, dtype: Any) -> Any:
    """Return ODL's interpolation as a matrix; ``dtype`` decides ties between nearest nodes."""

    def interpolate(values: np.ndarray) -> np.ndarray:
        return np.atleast_1d(per_axis_interpolator(values.astype(dtype), [nodes], interp)(points))

    return _read_band(interpolate, len(nodes), 2)


def _resampling(operator: Any, plain: Plain) -> Repair:
    grids = operator.domain.grid.coord_vectors, operator.range.grid.coord_vectors
    dtype = np.finfo(operator.domain.dtype_identifier).dtype
    steps = [
        _AxisMatrix(_interpolation(nodes, points, interp, dtype).T, axis)
        for axis, (nodes, points, interp) in enumerate(
            zip(*grids, operator.interp_byaxis, strict=True)
        )
    ]
    return Repair(partial(_in_turn, steps))


def _differences(operator: Any, plain: Plain) -> Repair:
    """ODL's finite differences are right, but on PyTorch each call formats its tensors as text."""
    kind = type(operator)
    space = operator.range if kind is odl.Divergence else operator.domain

    def difference(axis: int, method: str) -> Any:
        options = {"dx": space.cell_sides[axis], "method": method, "pad_mode": operator.pad_mode}
        return _read_band(partial(finite_diff, axis=0, **options), space.shape[axis], 3)

    axes = [operator.axis % space.ndim] if kind is odl.PartialDerivative else range(space.ndim)
    matrices = {
        a: (difference(a, "forward") - difference(a, "backward")) / space.cell_sides[a]
        if kind is odl.Laplacian
        else difference(a, operator.method)
        for a in axes
    }

    def combined(steps: list[_AxisMatrix], splits: bool, stacks: bool, x: Array) -> Array:
        parts = [step(x[i] if splits else x) for i, step in enumerate(steps)]
        return arrays.namespace(x).stack(parts) if stacks else reduce(add, parts)

    sides = kind is odl.Divergence, kind is odl.Gradient
    return Repair(
        partial(combined, [_AxisMatrix(m.T, a) for a, m in matrices.items()], *sides[::-1]),
        partial(combined, [_AxisMatrix(m, a) for a, m in matrices.items()], *sides),
    )


def _wavelet(operator: Any, plain: Plain) -> Repair:
    """Each level is one banded matrix for each axis, from a line to its two bands or back."""
    analyses = type(operator) is odl.trafos.WaveletTransform
    space = operator.domain if analyses else operator.range
    wavelet, mode = operator.pywt_wavelet, operator.pywt_pad_mode
    axes = [axis % space.ndim for axis in operator.axes]

    def transposed(size: int, half: int, band: int) -> Any:
        def rebuilt(values: np.ndarray) -> np.ndarray:
            return pywt.idwt(*[values, None][:: 1 - 2 * band], wavelet, mode)[:size]

        if analyses:
            return _read_band(lambda x: pywt.dwt(x, wavelet, mode)[band], size, wavelet.dec_len).T
        return _read_band(rebuilt, half, wavelet.dec_len).T

    levels, shape = [], list(space.shape)
    for _ in range(operator.nlevels):
        steps = []
        for axis in axes:
            size, shape[axis] = shape[axis], pywt.dwt_coeff_len(shape[axis], wavelet, mode)
            join = scipy.sparse.hstack if analyses else scipy.sparse.vstack
            steps.append(
                _AxisMatrix(join([transposed(size, shape[axis], b) for b in (0, 1)]), axis)
            )
        bands = []  # in the order of pywt.ravel_coeffs; the first is the approximation
        for choice in itertools.product((0, 1), repeat=len(axes)):
            index = [slice(None)] * space.ndim
            for axis, band in zip(axes, choice, strict=True):
                index[axis] = slice(band * shape[axis], (band + 1) * shape[axis])
            bands.append(tuple(index))
        levels.append((steps, bands, tuple(shape)))

    def from_coefficients(y: np.ndarray) -> np.ndarray:
        x, y = y[: math.prod(shape)].reshape(shape), y[math.prod(shape) :]
        for steps, bands, half in reversed(levels):
            details, y = np.split(y, [x.size * (len(bands) - 1)])
            whole = np.empty([n * (1 + (a in axes)) for a, n in enumerate(half)], y.dtype)
            for band, values in zip(bands, [x, *details.reshape(-1, *half)], strict=True):
                whole[band] = values
            x = _in_turn(steps, whole)
        return x.copy()

    def to_coefficients(x: np.ndarray) -> np.ndarray:
        details: list[np.ndarray] = []
        for steps, bands, _ in levels:
            whole = _in_turn(steps, x)
            x, details = whole[bands[0]], [whole[band].ravel() for band in bands[1:]] + details
        return np.concatenate([x.ravel(), *details])

    return Repair(_on_host(from_coefficients if analyses else to_coefficients))


@compiled
def _smear(sinogram: np.ndarray, angles: np.ndarray, canvas: np.ndarray) -> None:
    """Transpose sums along bilinearly rotated columns; ``canvas`` has a margin of one pixel."""
    size = sinogram.shape[1]
    centre = size // 2
    for view in range(len(angles)):
        cos, sin = math.cos(angles[view]), math.sin(angles[view])
        for row in range(size):
            for column in range(size):
                x = cos * (column - centre) + sin * (row - centre) + centre + 1
                y = cos * (row - centre) - sin * (column - centre) + centre + 1
                if 0 < x < size + 1 and 0 < y < size + 1:
                    i, j, value = int(y), int(x), sinogram[view, column]
                    down, right = y - i, x - j
                    canvas[i, j] += value * (1 - down) * (1 - right)
                    canvas[i, j + 1] += value * (1 - down) * right
                    canvas[i + 1, j] += value * down * (1 - right)
                    canvas[i + 1, j + 1] += value * down * right


def _skimage_ray(operator: Any, plain: Plain) -> Repair:
    """ODL interpolates `skimage.transform.radon` of the turned image onto its own detector."""
    side, width = operator.domain.shape[0], operator.domain.domain.extent[0] * 2**0.5
    size = math.ceil(side * 2**0.5)
    nodes = odl.uniform_partition(-width / 2, width / 2, size).coord_vectors[0]
    points = operator.range.grid.coord_vectors[1].clip(-width / 2, width / 2)
    detector = _interpolation(nodes, points, "linear", float) * operator.domain.cell_sides[0]
    spread, angles = _AxisMatrix(detector.T, 1), np.array(operator.geometry.angles, float)
    first = 1 + size // 2 - side // 2

    def transpose(y: np.ndarray) -> np.ndarray:
        sinogram = spread(arrays.cast(y, single=False))
        canvas = np.zeros((size + 2, size + 2), sinogram.dtype)
        _smear(sinogram, angles, canvas)
        return np.rot90(canvas[first : first + side, first : first + side], -1)

    return Repair(_on_host(transpose))


def _on_host(function: Function) -> Function:
    """Let a function of NumPy arrays follow its argument, for operators that ODL has on NumPy."""
    return lambda x: arrays.like(function(arrays.to_numpy(x)), x)


_REPAIRS: dict[type, Callable[[Any, Plain], Repair]] = {
    odl.trafos.FourierTransform: _fourier,
    odl.trafos.DiscreteFourierTransform: _fourier,
    odl.trafos.FourierTransformInverse: _inverse_fourier,
    odl.trafos.DiscreteFourierTransformInverse: _inverse_fourier,
    odl.trafos.WaveletTransform: _wavelet,
    odl.trafos.WaveletTransformInverse: _wavelet,
    odl.SamplingOperator: _sampling,
    odl.Resampling: _resampling,
    odl.Gradient: _differences,
    odl.Divergence: _differences,
    odl.PartialDerivative: _differences,
    odl.Laplacian: _differences,
}


def _astra_ray(operator: Any, plain: Plain) -> Repair | None:
    """Return the compiled projector if it agrees with ASTRA, which ignores some shifts."""
    if not is_planar(operator):
        return None
    twin = Projector(operator.domain, operator.range, operator.geometry)
    is_refused = operator.domain.dtype_identifier != "float32"  # by ASTRA, so nothing can differ
    if is_refused or twin.matches(plain(operator)):
        return Repair(twin.apply_transpose, twin.apply)
    return None


def is_ray_transform(operator: odl.Operator) -> bool:
    """Tell whether an operator is one of ODL's ray transforms, without importing its back ends."""
    return hasattr(operator, "geometry") and hasattr(operator, "get_impl")


def back_end(ray: Any) -> str:
    """Name a ray transform's back end; ``impl`` is that of a class if it was left to ODL."""
    return ray.impl.lower().replace("_", "").removesuffix("impl")


def repair(operator: odl.Operator, plain: Plain) -> Repair | None:
    """Return the true transpose of a known operator, else None."""
    if is_ray_transform(operator) and back_end(operator) == "skimage":
        return _skimage_ray(operator, plain)
    if is_ray_transform(operator) and back_end(operator) == "astracpu":
        return _astra_ray(operator, plain)
    known = _REPAIRS.get(type(operator))
    return known(operator, plain) if known else None
