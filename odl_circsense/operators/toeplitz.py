"""Full and partial Toeplitz operators, by circulant embedding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core import arrays, checks, spaces
from ..core.arrays import Array, Shape
from ..core.spaces import Space
from .convolution import Convolution
from .kernel_axes import KernelAxes
from .parameter import read_parameter


class ToeplitzOperator(Convolution):
    """Convolution with a kernel of any length, without wrap-around, optionally followed by a mask.

    In channel estimation the kernel is the pilot, and the space holds the impulse response. On an
    axis of size ``n``, a kernel of ``p`` taps gives by default:

    - for ``p <= n``, ``np.convolve(kernel, x, "full")``: the ``n + p - 1`` samples of a burst;
    - for ``p > n``, ``np.convolve(kernel, x, "valid")``: the ``p - n + 1`` samples that depend on
      nothing sent before or after the pilot, ``y[i] = sum_j kernel[n - 1 + i - j] x[j]``.

    So ``2 n - 1`` taps give the square matrix (2) of Xu, Yin and Osher. The adjoint correlates with
    the conjugate kernel and divides by the weights of the space.

    Parameters
    ----------
    space : ODL tensor space
        The image space, with any weighting.
    kernel : array
        ``learn_kernel(dictionary, toeplitz=True)`` learns one of ``2 n - 1`` taps. It may be a
        tensor that requires gradients.
    mask, normalize, axes
        As for `CirculantOperator`. The mask selects from the output, so it has `output_extent`.
    mode : {"full", "valid"}, optional
        Fix the convention. ``"valid"`` requires ``p > n``. ``"full"`` pads such a kernel with
        ``n - 1`` zeros on each side, which `kernel` then includes.

    Examples
    --------
    >>> import odl
    >>> ToeplitzOperator(odl.rn(3), [1, 2, 3, 4, 5])([1, 0, 0]).asarray().tolist()
    [3.0, 4.0, 5.0]
    >>> ToeplitzOperator(odl.rn(3), [1, 2])([1, 0, 10]).asarray().tolist()
    [1.0, 2.0, 10.0, 20.0]
    >>> ToeplitzOperator(odl.rn(2), [1, 2, 3], mode="full")([1, 0]).asarray().tolist()
    [1.0, 2.0, 3.0, 0.0]
    """

    def __init__(
        self,
        space: Space,
        kernel: Any,
        mask: Any = None,
        *,
        normalize: bool = False,
        axes: int | Sequence[int] | None = None,
        mode: str | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        parameter = read_parameter("kernel", kernel)
        mode = None if mode is None else checks.choice("mode", mode, ("full", "valid"))
        layout = KernelAxes("kernel", parameter.shape, shape, axes)
        for kernel_axis, axis in zip(layout.along, layout.axes, strict=True):
            tap_count, size = parameter.shape[kernel_axis], shape[axis]
            if mode == "full" and tap_count > size:
                parameter = parameter.map(partial(_pad_axis, kernel_axis, size - 1))
            elif mode == "valid" and tap_count <= size != 1:
                raise ValueError(
                    f'kernel must have more than {size} taps on axis {axis} for mode="valid", '
                    f'got {tap_count}; use mode="full"'
                )
        super().__init__(space, parameter, mask, normalize=normalize, axes=axes)

    def _get_output_shapes(self) -> tuple[Shape, Shape]:
        pairs = zip(self.extent, self._tap_counts, strict=True)
        shape = tuple(p - n + 1 if p > n else n + p - 1 for n, p in pairs)
        return shape, shape

    def read_data(self, data: Any, weights: Any = 1.0) -> Array:
        shape = tuple(getattr(data, "shape", self.target.shape))
        if self.indices is None and shape != self.target.shape:
            raise ValueError(
                f"data must have shape {self.target.shape}, got {shape}; a kernel longer than the "
                'space gives the "valid" convolution unless mode="full", any other the "full" one, '
                "and mask= selects a part of it"
            )
        return super().read_data(data, weights)


def _pad_axis(axis: int, width: int, kernel: Array) -> Array:
    """Add ``width`` zeros to both ends of an axis."""
    indices = np.arange(kernel.shape[axis])
    return arrays.remap(kernel, axis, indices, indices + width, len(indices) + 2 * width)
