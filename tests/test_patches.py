import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from twins import assert_close, draw

from odl_circsense.core import patches


@pytest.mark.parametrize(
    ("shape", "patch_shape", "stride", "axes"),
    [
        ((37, 29), (8, 5), None, None),
        ((37, 29), (8, 5), (1, 2), None),
        ((23, 19, 3), (4, 4), 3, (0, 1)),
        ((3, 19, 23), (6, 4), None, (2, 1)),
        ((200,), (16,), 1, None),
    ],
)
@pytest.mark.parametrize("kinds", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("strip_size", [1, 10**6])
def test_a_grid_equals_sliding_windows(
    shape, patch_shape, stride, axes, kinds, strip_size, rng, monkeypatch
):
    monkeypatch.setattr(patches, "_STRIP_SIZE", strip_size)
    grid = patches.PatchGrid(shape, patch_shape, stride, axes)
    numbers = np.arange(np.prod(shape)).reshape(shape)
    numbers = np.moveaxis(numbers, grid.axes, range(-len(patch_shape), 0))
    windows = sliding_window_view(numbers, patch_shape, range(-len(patch_shape), 0))
    for axis, step in enumerate(grid.stride, len(shape) - len(patch_shape)):
        last = windows.shape[axis] - 1
        windows = windows.take([*range(0, last, step), last], axis)
    pixels = windows.reshape(-1, np.prod(patch_shape))

    image, matrix = draw(rng, shape, kinds[0]), draw(rng, (pixels.shape[1], 7), kinds[1])
    assert_close(grid.analyse(image, matrix), image.flat[pixels] @ matrix)
    rows, expected = draw(rng, (len(pixels), 7), kinds[0]), np.zeros(image.size, complex)
    np.add.at(expected, pixels, rows @ matrix.T)
    assert_close(grid.synthesise(rows, matrix.T).ravel(), expected)
    assert np.vdot(grid.analyse(image, matrix, trim=True), rows) == pytest.approx(
        np.vdot(image, grid.synthesise(rows, matrix.T.conj(), trim=True))
    )


@pytest.mark.parametrize("chunk_size", [1, 10**6])
def test_the_average_of_an_images_own_patches_is_the_image(chunk_size, rng):
    image, patch = draw(rng, (11, 13, 3), True), ((2, 0, 1), (3, 4, 5))
    layout = patches.PatchBufferLayout(image.shape, (0, 1, 2), is_complex=True)
    buffer = layout.flatten_image(image)
    offsets = np.add.outer(layout.part_offsets, layout.compute_offsets(*patch)).ravel()

    def add_patches(origins, start, total):
        for origin in origins:
            patches.accumulate(
                total, origin - start, offsets, buffer[origin + offsets], origin + 1.0
            )

    origins = layout.compute_origins(*patch, 3, 1)
    average = layout.average_patches(origins, offsets.max(), chunk_size, add_patches)
    assert_close(layout.restore_image(average), image, 1e-5)
