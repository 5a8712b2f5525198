"""Full and partial circulant operators."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import odl
import scipy.fft

from ..core import arrays, checks, fft, spaces
from ..core.arrays import Array, Scaling, Shape
from ..core.fft import Filter
from ..core.spaces import Space
from .base import ArrayOperator, Inverse, derived_property, differentiable
from .batch import Index
from .convolution import Convolution
from .kernel_axes import KernelAxes, psf_axes
from .parameter import Parameter, read_parameter


class CirculantOperator(Convolution):
    """Circular correlation with a kernel, optionally followed by a mask.

    Forward, ``y[i] = sum_j kernel[(j - i) % n] x[j]``, without conjugation. The adjoint is
    ``x[j] = sum_i conj(kernel[(j - i) % n]) y[i] / w[j]`` for the weights ``w`` of the space.

    Parameters
    ----------
    space : ODL tensor space
        The image space, with any weighting.
    kernel : array
        The first row of the matrix, with the size of the space on ``axes``. A complex kernel on a
        real space gives a real-linear operator with a complex range. A tensor that requires
        gradients is referenced, not copied: it receives gradients, and updates take effect.
    mask : array, optional
        The entries to keep: a boolean or 0/1 array, or a list of flat indices whose order is kept.
        With the kernel's shape it serves every item of the batch, and the data have the shape
        ``(*batch, count)``. With the shape of a batched space, the data are flat.
    normalize : bool
        Scale every column to unit norm.
    axes : int or sequence of int, optional
        The axes on which the kernel acts; by default the last ones. The others are a batch.
        A kernel with the layout of the space, and so more axes than these, holds one for each item.

    Examples
    --------
    >>> operator = CirculantOperator(odl.rn(3), [1, 2, 3])
    >>> operator([-1, 0, 1]).asarray().tolist()
    [2.0, -1.0, -1.0]
    >>> CirculantOperator(odl.rn(3), [1, 2, 3], mask=[2, 0])([-1, 0, 1]).asarray().tolist()
    [-1.0, 2.0]
    """

    _psf: Parameter | None = None

    @classmethod
    def from_spectrum(
        cls,
        space: Space,
        spectrum: Any,
        mask: Any = None,
        *,
        normalize: bool = False,
        axes: int | Sequence[int] | None = None,
    ) -> Self:
        """Build the operator ``x -> fftn(spectrum * ifftn(x))``.

        ``spectrum`` is ``fftn(kernel)``, in FFT order. If it is conjugate symmetric to rounding,
        the kernel is real; for a tensor that requires gradients, only on a real space.
        """
        parameter = read_parameter("spectrum", spectrum)
        shape = spaces.checked("space", space).shape
        axes = checks.axes(axes, len(parameter.shape), shape, "spectrum")
        kernel = parameter.map(_invert_spectrum)
        tolerance = 100 * np.finfo(parameter.values.dtype).eps * arrays.norm(kernel.values)
        may_become_complex = parameter.requires_grad and space.is_complex
        if arrays.norm(kernel.values.imag) <= tolerance and not may_become_complex:
            kernel = kernel.map(partial(arrays.cast, complex_=False))
        return cls(space, kernel, mask, normalize=normalize, axes=axes)

    @classmethod
    def from_psf(
        cls,
        space: Space,
        psf: Any,
        mask: Any = None,
        *,
        normalize: bool = False,
        axes: int | Sequence[int] | None = None,
    ) -> Self:
        """Build the periodic convolution with a point spread function of any size.

        The centre of ``psf`` is at ``size // 2`` on each axis, as in `scipy.ndimage.convolve`.
        A function longer than the image wraps around. By default it leaves out a last axis of up
        to four colours: a PSF of shape ``(7, 7)`` blurs all colours of an RGB image alike, and one
        of shape ``(7, 7, 3)`` blurs each by its own. For one PSF for each item of any other batch,
        lay ``psf`` out like the space and name the spatial axes in ``axes``.

        Examples
        --------
        >>> blur = CirculantOperator.from_psf(odl.rn(5), [1, 2, 3])
        >>> blur([0, 0, 1, 0, 0]).asarray().tolist()
        [0.0, 1.0, 2.0, 3.0, 0.0]
        """
        parameter = read_parameter("psf", psf)
        shape = spaces.checked("space", space).shape
        layout = psf_axes(parameter.shape, shape, axes)
        kernel = parameter.map(partial(_wrap_psf, layout, shape))
        operator = cls(space, kernel, mask, normalize=normalize, axes=layout.axes)
        operator._psf = parameter
        return operator

    @property
    def psf(self) -> np.ndarray | None:
        """The point spread function given to `from_psf`, read-only; else None."""
        return None if self._psf is None else self._psf.values

    def _like(self, space: Space, index: Index, mask: Any, axes: Shape) -> Self:
        if self._psf is None:
            return super()._like(space, index, mask, axes)
        psf = self._layout.item(self._psf.values, index)
        return self.from_psf(space, psf, mask, normalize=self.normalize, axes=axes)

    def _get_output_shapes(self) -> tuple[Shape, Shape]:
        if self._tap_counts != self.extent:
            raise ValueError(
                f"kernel must have shape {self.extent}, that of axes {self.axes} of the space, got "
                f"{self.kernel.shape}; for a small centred kernel use CirculantOperator.from_psf"
            )
        return self.extent, self.extent

    def _locate_taps(self, axis_index: int) -> tuple[int, np.ndarray, np.ndarray]:
        indices = np.arange(self.extent[axis_index])
        return len(indices), indices, -indices

    @property
    def spectrum(self) -> np.ndarray:
        """``fftn(kernel)``: the eigenvalues of the full matrix, in FFT order."""
        return arrays.frozen(scipy.fft.fftn(self.kernel, axes=self._layout.along))

    @cached_property
    def inverse(self) -> ArrayOperator:
        """The inverse, if every entry is kept and the spectrum has no zero."""
        if self.target.size < self.source.size:
            raise odl.OpNotImplementedError(
                f"a partial circulant has no inverse: it keeps {self.target.size} of "
                f"{self.source.size} entries; use reconstruct or solve_l1"
            )
        self._reciprocal  # noqa: B018  (raises if the spectrum has zeros)
        return Inverse(self)

    @derived_property
    def _reciprocal(self) -> tuple[Filter, Scaling]:
        gains, eps = abs(self.multiplier), np.finfo(self.domain.dtype_identifier).eps
        if gains.min() <= 8 * float(eps) * gains.max():
            raise odl.OpNotImplementedError(
                "this circulant has no inverse: its spectrum has zeros; use reconstruct or solve_l1"
            )
        taps = fft.inverse_dft(1 / self.multiplier, self.extent, real=self._real)
        return Filter(taps, self.extent, real=self._real), Scaling(1 / self.scaling.factor)

    @differentiable
    def solve(self, y: Array) -> Array:
        undo, scaling = self._reciprocal
        return self.batch_back(scaling(undo(self.select_transpose(y))))

    @differentiable
    def solve_transpose(self, x: Array) -> Array:
        undo, scaling = self._reciprocal
        return self.select(undo(scaling(self.batch_first(x)), transpose=True))

    def solve_norm(self) -> float:
        return float(1 / np.abs(self.multiplier).min() / np.min(self.scaling.factor))


def _invert_spectrum(spectrum: Array) -> Array:
    """Return the complex kernel whose DFT is ``spectrum``, in double precision."""
    values = arrays.copy(arrays.cast(spectrum, single=False, complex_=True))
    return fft.inverse_dft(values, tuple(values.shape))


def _wrap_psf(layout: KernelAxes, shape: Shape, psf: Array) -> Array:
    """Return the first row of the periodic convolution with a centred ``psf``."""
    for psf_axis, axis in zip(layout.along, layout.axes, strict=True):
        indices = np.arange(psf.shape[psf_axis])
        targets = (len(indices) // 2 - indices) % shape[axis]
        psf = arrays.remap(psf, psf_axis, indices, targets, shape[axis])
    return psf
