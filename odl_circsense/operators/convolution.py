"""What all convolving operators share: a periodic convolution, a mask and scaling."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.fft

from ..core import arrays, checks, fft, spaces, spectra
from ..core.arrays import Array, Constant, Scaling, Shape
from ..core.fft import Filter
from ..core.spaces import Space
from .base import RowMap, derived_property, differentiable
from .batch import BatchOperator, Index, Item, mask_argument
from .kernel_axes import KernelAxes
from .parameter import Parameter, read_parameter

# Up to this many entries, a product with the dense matrix is faster than two FFTs.
_DENSE_ENTRIES = 2**15


class Convolution(BatchOperator):
    """Scale, pad to a periodic grid, convolve, crop, and keep the masked entries.

    By default the output is the centre of the linear convolution, of the size that
    `_get_output_shapes` gives.
    """

    _parameter: Parameter

    def __init__(
        self,
        space: Space,
        kernel: Any,
        mask: Any = None,
        *,
        normalize: bool = False,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        self._parameter = read_parameter("kernel", kernel).cast_to(space)
        values = self._parameter.values
        self._layout = KernelAxes("kernel", values.shape, shape, axes)
        self._axes = self._layout.axes
        self.extent: Shape = tuple(shape[axis] for axis in self._axes)
        self._tap_counts = tuple(values.shape[i] for i in self._layout.along)
        self._window, data_sides = self._get_output_shapes()
        batch = tuple(axis for axis in range(len(shape)) if axis not in self._axes)
        self._batch_axes = batch
        self.order: Shape = (*batch, *self._axes)
        self._moved_shape = tuple(shape[axis] for axis in self.order)
        self._batch_shape = self._moved_shape[: len(batch)]
        self._rows_shape = math.prod(self._batch_shape), -1

        self._indices: Constant | None = None
        self._moved_data_shape = (*self._batch_shape, *data_sides)
        self._unmasked_shape = tuple(self._moved_data_shape[i] for i in np.argsort(self.order))
        range_shape = self._unmasked_shape
        self._shared_mask = not (batch and tuple(getattr(mask, "shape", ())) == range_shape)
        self._alike = self._shared_mask and not self._layout.across  # one matrix serves all items
        self._mask_shape = data_sides if self._shared_mask else range_shape
        if mask is not None:
            indices = arrays.frozen(checks.mask_indices(mask, self._mask_shape))
            self._indices = Constant(indices)
            range_shape = (*(self._batch_shape if self._shared_mask else ()), len(indices))
        complex_ = space.is_complex or arrays.is_complex(values)
        super().__init__(space, spaces.unweighted(space, range_shape, complex_=complex_))

        self._real, self._normalize = not complex_, bool(normalize)
        row_count = math.prod(self._window) if mask is None else range_shape[-1]
        self._is_small = self._alike and row_count * math.prod(self.extent) <= _DENSE_ENTRIES
        if normalize:
            self.scaling  # noqa: B018  (raises if a column is zero)

    @derived_property
    def filter(self) -> Filter:
        """The convolution, from images with the batch axes first to `output_extent`."""
        return Filter(self.taps(), self.extent, real=self._real, window=self._window)

    @derived_property
    def scaling(self) -> Scaling:
        """The factor on each column."""
        return Scaling(1 / self._compute_column_norms() if self._normalize else 1.0)

    @derived_property
    def _dense(self) -> RowMap | None:
        is_dense = self._is_small and not arrays.is_tensor(self.kernel)
        return RowMap(self.block_matrix()) if is_dense else None

    def _get_output_shapes(self) -> tuple[Shape, Shape]:
        """Return the sizes on `axes` of the cropped convolution, and of data without a mask."""
        raise NotImplementedError

    def _selection_norm(self) -> float:
        """Return the norm of `select`."""
        return 1.0

    def _locate_taps(self, axis_index: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the period on one of `axes`, the kernel indices that are used, and their lags."""
        size, output_size = self.extent[axis_index], self._window[axis_index]
        tap_count = self._tap_counts[axis_index]
        start = (size + tap_count - 1 - output_size) // 2
        # Taps at other lags connect no input to an output.
        lags = np.arange(max(-start, 1 - size), min(tap_count - start, output_size))
        # No lag from 1 - size to output_size - 1 may lie a whole period from one that has a tap.
        period = max(output_size - lags[0], size + lags[-1], output_size, size)
        return scipy.fft.next_fast_len(int(period), real=True), start + lags, lags

    def _each(self, function: Callable[[np.ndarray], np.ndarray], stack: np.ndarray) -> np.ndarray:
        """Apply a function to each item of an array whose last axes are the convolved ones."""
        if stack.ndim == len(self.axes):
            return function(stack)
        return np.stack([self._each(function, item) for item in stack])

    def taps(self) -> Array:
        """Return ``h`` on the periodic grid, such that entry (i, j) of the matrix is h[i - j].

        With one kernel for each item, its leading axes broadcast against `batch_first`.
        """
        taps = self._layout.batch_first(self.kernel)
        if self._normalize or not arrays.is_tensor(taps):  # column norms need double precision
            taps = arrays.cast(taps, single=False)
        for axis in range(-len(self.axes), 0):
            period, indices, lags = self._locate_taps(axis)
            taps = arrays.remap(taps, axis, indices, lags % period, period)
        return taps

    @property
    def kernel(self) -> np.ndarray:
        """The kernel, read-only."""
        return self._parameter.values

    @property
    def output_extent(self) -> Shape:
        """The size of the convolution on each of `axes`, before masking or binning."""
        return self._window

    @property
    def normalize(self) -> bool:
        """Whether the columns are scaled to unit norm."""
        return self._normalize

    @property
    def indices(self) -> np.ndarray | None:
        """The flat indices of the kept entries in the order of the data; None if all are kept."""
        return None if self._indices is None else self._indices.values

    @property
    def mask(self) -> np.ndarray | None:
        """The kept entries as a boolean array; None if all are kept."""
        if self.indices is None:
            return None
        mask = np.zeros(self._mask_shape, bool)
        mask.flat[self.indices] = True
        return arrays.frozen(mask)

    def _like(self, space: Space, index: Index, mask: Any, axes: Shape) -> Self:
        """Build the same convolution for one item."""
        kernel = self._layout.item(self.kernel, index)
        return type(self)(space, kernel, mask, normalize=self.normalize, axes=axes)

    def _items(self, space: Space, axes: Shape, indices: Iterable[Index]) -> Iterator[Item]:
        positions = self._positions()
        if self._shared_mask:
            shared, operator = mask_argument(self.mask, self.indices), None
            data_axes = range(positions.ndim) if self.indices is None else self.batch_axes
            for index in indices:
                if operator is None or not self._alike:
                    operator = self._like(space, index, shared, axes)
                yield index, operator, positions[tuple(index[axis] for axis in data_axes)]
            return
        image = self.batch_back(self.select_transpose(positions + 1)) - 1
        for index in indices:
            places = image[index].transpose(axes) if space.ndim == len(axes) else image[index]
            if (mask := places >= 0).any():
                yield index, self._like(space, index, mask, axes), places[mask]

    def batch_first(self, x: Array) -> Array:
        """Move the batch axes of an image to the front."""
        return x if self._in_order else arrays.namespace(x).permute_dims(x, self.order)

    def batch_back(self, x: Array) -> Array:
        """Undo `batch_first`."""
        if self._in_order:
            return x
        return arrays.namespace(x).permute_dims(x, tuple(np.argsort(self.order).tolist()))

    @cached_property
    def _in_order(self) -> bool:
        return self.order == tuple(sorted(self.order))

    def select(self, full: Array) -> Array:
        """Turn the whole convolution, batch axes first, into data."""
        if self._indices is None:
            return self.batch_back(full)
        if self._shared_mask:
            return arrays.take(full.reshape(*self._batch_shape, -1), self._indices.like(full))
        return arrays.take(self.batch_back(full).reshape(-1), self._indices.like(full))

    def select_transpose(self, data: Array) -> Array:
        """Put data in their places, batch axes first, with zeros between them."""
        if self._indices is None:
            return self.batch_first(data)
        full = arrays.spread(data, self._indices.like(data), math.prod(self._mask_shape))
        if self._shared_mask:
            return full.reshape(self._moved_data_shape)
        return self.batch_first(full.reshape(self._unmasked_shape))

    @derived_property
    def multiplier(self) -> Array:
        """The DFT of `taps`; its first half if the data are real."""
        return fft.dft(self.taps(), len(self.axes), real=self._real)

    def _compute_column_norms(self) -> Array:
        energy = abs(self.taps()) ** 2
        row_mask = self.select_transpose(np.ones(self.target.shape))
        if self._alike:
            row_mask = row_mask[(0,) * len(self._batch_shape)]
        correlate = Filter(energy, self.extent, real=True)
        squares = correlate(arrays.like(row_mask, energy), transpose=True)
        xp = arrays.namespace(energy)
        totals = xp.sum(energy, axis=tuple(range(-len(self.axes), 0)), keepdims=True)
        if zero_count := int((squares <= 1e-14 * totals).sum()):
            raise ValueError(
                f"normalize=True needs columns of non-zero norm, got {zero_count} of norm zero: "
                "with this kernel and mask, some pixels are never measured"
            )
        return xp.sqrt(squares)

    def block_matrix(self) -> np.ndarray:
        """Return the dense matrix that acts on each item of the batch."""
        columns = np.arange(math.prod(self.extent))
        rows = np.arange(math.prod(self._window)) if self.indices is None else self.indices
        lags = zip(
            np.unravel_index(rows, self._window),
            np.unravel_index(columns, self.extent),
            strict=True,
        )
        matrix = self.taps()[tuple(np.subtract.outer(i, j) for i, j in lags)]
        return matrix * np.ravel(self.scaling.factor)

    @differentiable
    def apply(self, x: Array) -> Array:
        x = x if self._in_order else self.batch_first(x)
        if self._dense is None:
            return self.select(self.filter(self.scaling(x)))
        rows = arrays.product(x.reshape(self._rows_shape), self._dense.factor(x))
        if self._indices is None:
            return self.batch_back(rows.reshape(self._moved_data_shape))
        return rows.reshape(self.target.shape)

    @differentiable
    def apply_transpose(self, y: Array) -> Array:
        if self._dense is None:
            full = self.select_transpose(y)
            x = self.scaling(self.filter(full, transpose=True, scratch=self._indices is not None))
        else:
            rows = (y if self._indices else self.batch_first(y)).reshape(self._rows_shape)
            x = arrays.product(rows, self._dense.factor(y, True)).reshape(self._moved_shape)
        x = x if self._in_order else self.batch_back(x)
        return x if self._real else arrays.in_field(x, self.source.is_complex)

    def matrix_norm(self) -> float:
        real_linear = self.target.is_complex and not self.source.is_complex
        if self._dense is not None:
            matrix = self._dense.matrix
            return RowMap(np.vstack([matrix.real, matrix.imag]) if real_linear else matrix).norm()
        power = np.abs(self.multiplier) ** 2
        if real_linear:  # a real image excites each frequency together with its mirror image
            power = (power + self._each(spectra.mirrored, power)) / 2
        return math.sqrt(power.max()) * float(np.max(self.scaling.factor)) * self._selection_norm()
