import numpy as np
import odl
import pytest
import scipy.signal
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.core import fft

SHAPES = [(1,), (53,), (11, 12), (12, 11), (5, 6, 7), (400, 330)]  # the last uses threads


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("complex_", [False, True])
def test_a_filter_is_the_periodic_convolution(shape, complex_, rng):
    taps, x = draw(rng, shape, complex_), draw(rng, (2, *shape), complex_)
    axes, before = range(1, x.ndim), x.copy()
    convolve = fft.Filter(taps, shape, real=not complex_)
    for transpose, multiplier in (False, np.fft.fftn(taps)), (True, np.fft.fftn(taps).conj()):
        expected = np.fft.ifftn(multiplier * np.fft.fftn(x, axes=axes), axes=axes)
        assert_close(convolve(x, transpose=transpose), expected)
        assert_close(convolve(x[0], transpose=transpose), expected[0])
    assert (x == before).all()


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("width", [256, 257])
def test_threaded_transforms_equal_those_of_numpy(real, width, rng):
    x = draw(rng, (5, 301, width), not real)
    spectrum = fft.dft(x, 2, real=real)
    assert_close(spectrum, (np.fft.rfft2 if real else np.fft.fft2)(x))
    assert_close(fft.inverse_dft(spectrum, x.shape[1:], real=real), x)


@pytest.mark.parametrize("shape", [(7000,), (60, 70)])
def test_large_toeplitz_operators(shape, rng):
    kernel, x = draw(rng, [2 * n - 1 for n in shape]), draw(rng, shape)
    operator = cs.ToeplitzOperator(odl.rn(shape), kernel)
    assert_close(operator(x), scipy.signal.fftconvolve(kernel, x, "valid"))
    assert cs.adjoint_error(operator, rng=0) < 1e-12
