"""Non-Cartesian MR encoding."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.fft

from ..core import arrays, checks, fft, spaces
from ..core.arrays import Array, Shape
from ..core.spaces import Space
from ..core.threads import parallel_map
from . import nufft
from .autograd import apply_on_host
from .base import differentiable
from .encoding import Encoding
from .parameter import check_constant
from .trajectory import convert_points, resolve_frame_axes


class NonuniformFourierTransform(Encoding):
    """Sample the Fourier transform of an image at any points, through receive coils if any.

    Forward, ``y[k] = sum_j (coil_maps * x)[j] exp(-2 pi i k . (j - n // 2) / n) / sqrt(prod(n))``
    for points ``k`` and pixels ``j`` on axes of sizes ``n``. At whole numbers this is
    `MaskedFourierTransform`. The adjoint is the conjugate sum, without density compensation; it
    takes the real part on a real space and divides by the weights of the space.

    On a space of shape ``(t, h, w)``:

    - Points ``(spokes, samples, 2)`` serve every frame. The frames are a batch; data
      ``(n_coils, t, spokes, samples)``.
    - Points ``(t, spokes, samples, 2)`` are one trajectory for each frame or slice. The frames are
      one problem; the data have the same shape.
    - Points ``(t, samples, 2)`` can be either, and need ``frame_axes``.

    It needs FINUFFT, the extra ``finufft``, and computes on the CPU. In single precision the
    relative error is about 3e-5, or 1e-4 on axes of 2,048 pixels. It is largest for a point source
    in a corner: 2e-4 in 2D and 6e-4 in 3D. In double precision these are 1e-12 and 4e-12. The
    adjoint is exact to rounding in both.

    Parameters
    ----------
    space : ODL tensor space
        The image space, real or complex, with any weighting.
    points : array
        Of shape ``(..., ndim)`` for 1 to 3 axes, in cycles per field of view: from ``-n / 2`` to
        ``n / 2`` on an axis of ``n`` pixels, and periodic beyond. For 1/m, multiply by the field of
        view in metres.
    coil_maps : array, optional
        Sensitivities, of shape ``(n_coils, *space.shape)``, or without the axes of the batch or of
        the frames. The data then have the shape ``(n_coils, *batch, *points.shape[:-1])``.
    axes : int or sequence of int, optional
        The ``ndim`` axes that are transformed; by default the last ones. The others are a batch.
    frame_axes : int or sequence of int, optional
        The axes of the space along which each frame has its own trajectory; they are the first axes
        of ``points``. With ``()``, one trajectory serves all. By default the shapes decide.
    unit : {"cycles/fov", "cycles/pixel", "radians/pixel"}, optional
        The unit of ``points``. By default it is cycles per field of view, and points whose range
        suggests another unit are refused.

    Examples
    --------
    >>> import odl
    >>> angles, radii = np.arange(13) * np.pi / 13, np.arange(-16, 16, 0.5)
    >>> spokes = np.stack([np.outer(np.cos(angles), radii), np.outer(np.sin(angles), radii)], -1)
    >>> scanner = NonuniformFourierTransform(odl.cn((32, 32)), spokes)
    >>> data = scanner(np.ones((32, 32))).asarray()
    >>> data.shape, round(float(data[0, 32].real), 6)  # the centre of k-space
    ((13, 64), 32.0)
    """

    def __init__(
        self,
        space: Space,
        points: Any,
        coil_maps: Any = None,
        *,
        axes: int | Sequence[int] | None = None,
        frame_axes: int | Sequence[int] | None = None,
        unit: str | None = None,
    ) -> None:
        nufft.require_finufft()
        shape = tuple(spaces.checked("space", space).shape)
        check_constant("points", points)
        values = checks.array("points", points, real=True)
        if values.ndim < 2 or values.shape[-1] > min(len(shape), 3):
            raise ValueError(
                f"points must have shape (..., ndim), with the coordinates of at most "
                f"{min(len(shape), 3)} axes last, got {values.shape}"
            )
        axes = checks.axes(axes, values.shape[-1], shape, "a point")
        sample_shape = values.shape[:-1]
        frame_axes = resolve_frame_axes(frame_axes, values.shape, shape, axes)
        super().__init__(space, coil_maps, sample_shape, axes, frame_axes)
        self._frame_shape = sample_shape[: len(frame_axes)]
        frame_count = math.prod(self._frame_shape)
        self._points = arrays.frozen(convert_points(values, unit, self.extent, frame_count))
        self.frequencies = list(np.moveaxis(self._points, -1, 0))
        frame_indices: Any = np.indices(sample_shape, sparse=True)[: len(frame_axes)]
        self.frames = [np.broadcast_to(indices, sample_shape) for indices in frame_indices]
        cycles = self._points.reshape(frame_count, -1, len(axes)) / self.extent
        self._angles = 2 * np.pi * (cycles - cycles.round()).mT
        self._nuffts = {s: nufft.Nufft(self._angles, self.extent, s) for s in (True, False)}
        self._scale = 1 / math.sqrt(math.prod(self.extent))

    @property
    def points(self) -> np.ndarray:
        """The sampled points in cycles per field of view, read-only."""
        return self._points

    def _like(self, space: Space, coil_maps: Any, axes: Shape, frame_axes: Shape) -> Self:
        return type(self)(
            space, self.points, coil_maps, axes=axes, frame_axes=frame_axes, unit="cycles/fov"
        )

    def _transform(self, x: np.ndarray, transpose: bool) -> np.ndarray:
        result = self._nuffts[arrays.is_single(x)](x, transpose=transpose)
        result *= self._scale
        return result

    @differentiable
    def apply(self, x: Array) -> Array:
        samples = apply_on_host(self._transform, self._coil_images(x), False)
        return samples.reshape(self.target.shape)

    @differentiable
    def apply_transpose(self, y: Array) -> Array:
        samples = y.reshape(*self._leading_shape, *self._frame_shape, -1)
        return self._combined(apply_on_host(self._transform, samples, True))

    def _normal_taps(self, weights: np.ndarray) -> np.ndarray:
        """Embed ``F^H diag(weights) F``, which is Toeplitz, in a circulant; one for each row."""
        grid = tuple(scipy.fft.next_fast_len(2 * n - 1, real=True) for n in self.extent)
        transform = nufft.Nufft(self._angles, grid, self.source.is_single)
        lags = transform(weights * self._scale**2, transpose=True)
        return np.fft.ifftshift(lags, range(-len(grid), 0))

    def normal(self, weights: Any = 1.0) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function ``x -> M^H (weights * M x)`` of NumPy arrays, for the plain matrix.

        It is a convolution, so it takes two FFTs of twice the size for each coil, however many
        points there are. ``weights`` are not negative, and broadcast against the data.
        """
        values = checks.nonnegative("weights", weights, self.target.shape)
        frame_count, _, sample_count = self._angles.shape
        rows = np.broadcast_to(values, self.target.shape).reshape(-1, frame_count, sample_count)
        distinct = rows[:1] if (rows == rows[0]).all() else rows
        taps = self._normal_taps(distinct.reshape(-1, sample_count))
        filters = [fft.Filter(image_taps, self.extent, real=False) for image_taps in taps]
        stack_shape = (*self._leading_shape, *self._frame_shape, *self.extent)

        def apply(x: np.ndarray) -> np.ndarray:
            images = self._coil_images(x).reshape(-1, *self.extent)
            each = parallel_map(lambda i: filters[i % len(filters)](images[i]), range(len(images)))
            return self._combined(np.stack([*each]).reshape(stack_shape))

        return apply

    def matrix_norm(self) -> float:
        eigenvalues = fft.dft(self._normal_taps(np.ones(self._angles[:, 0].shape)), len(self.axes))
        return math.sqrt(np.abs(eigenvalues).max()) * (1 + nufft.ERROR) * self._coil_norm()
