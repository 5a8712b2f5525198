"""The compiled projector against exact line integrals, and against ASTRA where it is installed."""

import numpy as np
import odl
import phantoms
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odl.applications import tomo
from twins import assert_close

from odl_circsense.operators.foreign import as_matrix
from odl_circsense.operators.projector import Projector

ANGLES = odl.nonuniform_partition(np.arange(16) * np.pi / 8)  # with rays along both axes
GEOMETRIES = {
    "parallel": tomo.Parallel2dGeometry(ANGLES, odl.uniform_partition(-1.5, 1.5, 50)),
    "shifted": tomo.Parallel2dGeometry(ANGLES, odl.uniform_partition(-1.1, 1.5, 50)),
    "fan": tomo.FanBeamGeometry(ANGLES, odl.uniform_partition(-3, 3, 50), 4, 3),
}


def projector(shape, name):
    space = odl.uniform_discr([-1, -1], [1, 1], shape, dtype="float32")
    return Projector(space, odl.rn((16, 50), dtype="float32"), GEOMETRIES[name])


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("binning", [1, 2], ids=["square pixels", "oblong pixels"])
def test_it_gives_line_integrals(name, binning):
    image = phantoms.image(200).reshape(200, -1, binning).mean(-1)
    exact = phantoms.sinogram(GEOMETRIES[name])
    error = projector(image.shape, name).apply(image) - exact
    assert np.abs(error).mean() < 0.01 * exact.mean()


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(list(GEOMETRIES)))
def test_the_transpose_is_exact(rows, columns, name):
    rng, matrix = np.random.default_rng(0), projector((rows, columns), name)
    x, y = rng.random((rows, columns)), rng.random((16, 50))
    assert np.vdot(matrix.apply(x), y) == pytest.approx(np.vdot(x, matrix.apply_transpose(y)), 1e-5)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("impl", [None, "astra_cpu"])
def test_solvers_see_what_astra_does(name, impl, rng):
    pytest.importorskip("astra")
    space = odl.uniform_discr([-1, -1], [1, 1], (30, 30), dtype="float32")
    ray, image = tomo.RayTransform(space, GEOMETRIES[name], impl=impl), rng.random((30, 30))
    assert_close(as_matrix("ray", ray).apply(image), ray(image).asarray(), 1e-2)


def test_solvers_serve_a_space_that_astra_refuses():
    pytest.importorskip("astra")
    space, geometry = odl.uniform_discr([-1, -1], [1, 1], (200, 200)), GEOMETRIES["fan"]
    matrix = as_matrix("ray", tomo.RayTransform(space, geometry, impl="astra_cpu"))
    exact = phantoms.sinogram(geometry)
    assert np.abs(matrix.apply(phantoms.image(200)) - exact).mean() < 0.01 * exact.mean()
    assert matrix.apply_transpose(exact).dtype == float
