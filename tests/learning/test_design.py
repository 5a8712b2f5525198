import numpy as np
import odl
import pytest
import twins
from twins import assert_close, draw, psnr

import odl_circsense as cs

IMAGE, EXAMPLES = twins.photograph(), twins.training_images()


def quality(sensing):
    return psnr(cs.reconstruct(sensing, sensing(IMAGE), noise=0, maxiter=25).x, IMAGE)


@pytest.mark.slow
def test_every_kind_of_kernel_beats_a_flat_spectrum():
    space = odl.rn(IMAGE.shape)
    designs = {
        v: cs.design_sensing(space, EXAMPLES, 0.15, values=v, rng=0)
        for v in ("real", "sign", "binary")
    }
    scores = {values: quality(sensing) for values, sensing in designs.items()}
    assert min(scores.values()) > quality(cs.random_sensing(space, 0.15, rng=0)) + 1
    assert min(scores.values()) > scores["real"] - 0.5
    assert np.linalg.norm(designs["real"].kernel) == pytest.approx(1)
    assert set(designs["sign"].kernel.flat) == {-1, 1} and set(designs["binary"].kernel.flat) == {
        0,
        1,
    }
    assert all(sensing.range == odl.rn(round(0.15 * 96**2)) for sensing in designs.values())


def test_the_spectrum_follows_the_examples(rng):
    smooth_down_columns = draw(rng, (200, 150)).cumsum(axis=0)
    gains = np.abs(cs.design_sensing(odl.rn((40, 40)), smooth_down_columns, 0.2, rng=0).spectrum)
    assert gains[0, 15] > 5 * gains[15, 0]


def test_noise_moves_the_gain_to_strong_frequencies():
    quiet, noisy = (
        np.abs(cs.design_sensing(odl.rn((64, 64)), EXAMPLES, 0.5, noise=noise, rng=0).spectrum)
        for noise in (0, 0.5)
    )
    assert noisy[1, 1] > 1.2 * quiet[1, 1] and noisy[30, 30] < quiet[30, 30]


def test_forms_of_examples():
    def kernel(images, shape=(32, 40)):
        return cs.design_sensing(odl.rn(shape), images, 0.3, rng=0).kernel

    grey = EXAMPLES[0]
    colour = np.stack([grey, grey.T, grey[::-1]])
    assert_close(kernel([grey]), kernel(grey))
    assert_close(kernel(iter([grey, np.zeros((50, 50))])), kernel(grey), 0.05)
    assert_close(kernel(np.moveaxis(colour, 0, -1)), kernel(colour))
    assert_close(kernel(grey, (32, 40, 3)), kernel(grey))
    assert_close(kernel([grey, grey[:20, :130], colour]), kernel(grey), 0.3)
    assert kernel(colour, (3, 32, 40)).shape == (3, 32, 40)


@pytest.mark.parametrize("shape", [(1,), (2,), (3, 2), (7, 1)])
@pytest.mark.parametrize("values", ["real", "sign", "binary"])
def test_tiny_spaces(shape, values):
    sensing = cs.design_sensing(odl.rn(shape), EXAMPLES, 1.0, values=values, rng=0)
    assert sensing.kernel.shape == shape and abs(sensing.kernel.sum()) > 0
