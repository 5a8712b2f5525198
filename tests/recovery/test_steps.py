import importlib.util
import pathlib
import runpy

import numpy as np
import odl
import pytest
import twins
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.functionals import DataFit, Equality, L1Norm, NonNegative, PoissonFit
from odl_circsense.l1.steps import primal_dual_steps

IMAGE = twins.photograph()[::6, ::6]


@pytest.mark.parametrize(("cell", "unit", "gain"), [(1, 1, 1), (1e-3, 1e6, 1), (50, 1e-9, 1e4)])
def test_a_script_converges_in_any_units(cell, unit, gain):
    space = odl.uniform_discr([0, 0], [16 * cell] * 2, IMAGE.shape)
    sensing = gain * cs.random_sensing(space, 0.4, rng=0)
    transform = gain * cs.DoublySparseTransform(space, np.eye(16), 4, stride=2)
    data, weight = sensing(unit * IMAGE), 2e-3 * unit * gain
    stacked, x = odl.BroadcastOperator(sensing, transform), space.zero()
    terms = odl.functionals.SeparableSum(
        DataFit(sensing.range, data), L1Norm(transform.range, weight)
    )
    tau, sigma = primal_dual_steps(stacked, data)
    assert type(tau) is type(sigma) is float
    odl.solvers.pdhg(x, NonNegative(space), terms, stacked, 250, tau=tau, sigma=sigma)
    best = cs.solve_l1(sensing, data, analysis=transform, weight=weight, nonnegative=True, tol=1e-4)
    assert_close(x, best.x, 0.01)


@pytest.mark.parametrize("weighting", twins.WEIGHTINGS)
def test_the_product_is_safe_for_the_weighted_norm(weighting, rng):
    operator = cs.CirculantOperator(
        twins.make_space((5, 4), weighting=weighting), draw(rng, (5, 4))
    )
    tau, sigma = primal_dual_steps(operator, draw(rng, (5, 4)))
    assert 0.9 < tau * sigma * twins.true_norm(operator, twins.matrix_of(operator)) ** 2 < 1


def test_the_curvature_comes_from_the_data_term():
    blur = odl.IdentityOperator(odl.uniform_discr(0, 1, 10))
    data = 400 * blur.range.one()
    plain = primal_dual_steps(blur, data)[0]
    for term, curvature in [
        (DataFit(blur.range, data, 5.0), 5),
        (PoissonFit(blur.range, data), 1 / 400),
        (odl.functionals.L2NormSquared(blur.range).translated(data), 2 / 10),
    ]:
        assert primal_dual_steps(blur, term)[0] == pytest.approx(plain / curvature, rel=0.03)
    with pytest.raises(ValueError, match="smooth data term"):
        primal_dual_steps(blur, Equality(blur.range, data))


def test_uneven_parts_get_a_warning_with_their_factors():
    space = odl.uniform_discr(0, 1, 100)
    stacked = odl.BroadcastOperator(odl.IdentityOperator(space), odl.Gradient(space))
    with pytest.warns(UserWarning, match=r"multiply them by 1, 0\.005"):
        primal_dual_steps(stacked, np.ones(100))


# scikit-image's two grids disagree so much that no prior gets far: TV scores 29 dB, not 39.
CT_LEAD = 1.0 if importlib.util.find_spec("astra") else 0.0


@pytest.mark.parametrize(("name", "least_lead"), [("mr", 2.5), ("ct", CT_LEAD)])
@pytest.mark.slow
def test_the_hand_written_examples_lead_total_variation(name, least_lead, tmp_path):
    path = pathlib.Path(__file__).parents[2] / "examples" / f"learned_pdhg_{name}.py"
    assert runpy.run_path(str(path))["main"](picture=tmp_path / "picture.png") > least_lead
