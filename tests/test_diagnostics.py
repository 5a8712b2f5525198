import numpy as np
import odl
import pytest
from twins import draw

import odl_circsense as cs


def test_adjoint_error_sees_a_wrong_factor_at_any_size():
    space = odl.uniform_discr(0, 1, 5000, dtype=complex)
    assert cs.adjoint_error(odl.trafos.DiscreteFourierTransform(space), rng=0) > 0.1
    assert cs.adjoint_error(odl.Gradient(odl.uniform_discr([0, 0], [1, 2], (9, 8))), rng=0) < 1e-14


@pytest.mark.parametrize("shape", [(5, 700), (9, 4)])
def test_coherence_and_gram_error_match_their_definitions(shape, rng):
    matrix = draw(rng, shape, True)
    gram = matrix.conj().T @ matrix
    norms = np.sqrt(gram.diagonal().real)
    cosines = np.abs(gram) / np.outer(norms, norms) - np.eye(shape[1])
    for form in matrix, odl.MatrixOperator(matrix):
        assert cs.mutual_coherence(form) == pytest.approx(cosines.max())
        assert cs.gram_error(form) == pytest.approx(np.linalg.norm(gram - np.eye(shape[1])))
