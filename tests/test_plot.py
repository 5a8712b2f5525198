import matplotlib.pyplot as plt
import numpy as np
import odl
import pytest
from catalogue import OPERATORS, SHAPE, ramp

import odl_circsense as cs


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(figure):
    figure.canvas.draw()
    return [(axis.images[0].get_array() if axis.images else axis.lines[0].get_ydata())
            for axis in figure.axes if axis.images or axis.lines]  # fmt: skip


@pytest.mark.parametrize("patch", [(6,), (3, 4), (2, 3, 4)])
def test_a_mosaic_shows_every_entry_of_every_atom(patch):
    atoms = ramp(7, *patch)
    (mosaic,) = drawn(cs.plot.atoms(atoms))
    scaled = atoms.reshape(7, -1) / np.abs(atoms.reshape(7, -1)).max(axis=1, keepdims=True)
    np.testing.assert_allclose(np.sort(mosaic.compressed()), np.sort(scaled, axis=None))


def test_operators():
    space = odl.rn(SHAPE)
    sensing, transform = OPERATORS["circulant"](space), OPERATORS["transform"](space)
    spectrum, mask = drawn(cs.plot.sensing(sensing))
    assert spectrum.argmax() == np.abs(np.fft.fftshift(sensing.spectrum)).argmax()
    assert (mask == sensing.mask).all()
    assert len(drawn(cs.plot.sensing(OPERATORS["fourier"](space)))) == 1
    assert drawn(cs.plot.transform(transform))[1].count() == transform.matrix.nnz


def test_convergence():
    result = cs.learn_dictionary(ramp(30, 4), 5, 2, rng=0)
    assert (drawn(cs.plot.convergence(ksvd=result))[0] == result.history).all()


@pytest.mark.parametrize("shape", [(9,), (9, 8), (9, 8, 3), (3, 9, 8), (7, 9, 8)])
def test_comparison(shape):
    truth = np.abs(ramp(*shape)) / np.abs(ramp(*shape)).max()
    figure = cs.plot.comparison(truth, odl.rn(shape).element(truth + 0.1))
    np.testing.assert_allclose(drawn(figure)[2], 0.1)
    assert "20.00 dB" in figure.axes[1].get_title()
