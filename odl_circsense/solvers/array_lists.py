"""Lists of plain arrays as an ODL space, on which `odl.solvers.pdhg` runs without overhead."""

from collections.abc import Callable, Iterable
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import odl
from odl.core.set.space import LinearSpaceElement

from ..core import arrays
from ..core.arrays import Array

type ListFunction = Callable[[list[Array]], list[Array]]


class ArrayList(LinearSpaceElement):
    """Arrays that are replaced but never modified: assignment is free, and autograd works.

    The results of a `ListOperator` have ``factors``, which `lincomb` applies at no cost.
    """

    def __init__(self, parts: list[Array]) -> None:
        super().__init__(SPACE)
        self.parts = parts
        self.factors: Iterable[float] = repeat(1.0)

    def assign(self, other: ArrayList, avoid_deep_copy: bool = False) -> None:
        self.parts = other.parts

    def lincomb(self, a: float, x1: ArrayList, b: float, x2: ArrayList) -> None:
        triples = zip(x1.parts, x2.factors, x2.parts, strict=False)
        self.parts = [arrays.combine(a, p, b * factor, q) for p, factor, q in triples]


class _ArrayListSpace(odl.LinearSpace):
    """Unlike ODL's product spaces, this one mixes real and complex parts."""

    def __init__(self) -> None:
        super().__init__(odl.RealNumbers())

    def element(self, inp: Any = None, copy: bool | None = None) -> ArrayList:
        return ArrayList(inp)

    def __contains__(self, other: Any) -> bool:
        return other.space is self

    def __eq__(self, other: object) -> bool:
        return other is self


SPACE = _ArrayListSpace()


class ListOperator(odl.Operator):
    """A function of lists of arrays as an operator, with a factor on each array of the result."""

    adjoint: Any = None

    def __init__(
        self, function: ListFunction, get_factors: Callable[[], Iterable[float]] | None = None
    ) -> None:
        super().__init__(SPACE, SPACE, linear=True)
        self._function, self._get_factors = function, get_factors

    def _call(self, x: ArrayList, out: ArrayList) -> None:
        out.parts = self._function(x.parts)
        out.factors = self._get_factors() if self._get_factors else repeat(1.0)

    __call__ = _call


def run_odl_pdhg(
    variables: tuple[ArrayList, ArrayList, ArrayList],
    operator: ListOperator,
    proximals: tuple[ListFunction, ListFunction],
    iteration_count: int,
    callback: Callable[[ArrayList], object] | None = None,
) -> None:
    """Update the primal, the extrapolated and the dual variable by `odl.solvers.pdhg`.

    ODL gets unit steps: ``operator`` and the primal and dual ``proximals`` contain the true ones.
    """
    primal, dual = map(ListOperator, proximals)
    f = SimpleNamespace(domain=SPACE, proximal=lambda step: primal)
    g = SimpleNamespace(convex_conj=SimpleNamespace(proximal=lambda step: dual))
    x, extrapolated, y = variables
    options = {"tau": 1.0, "sigma": 1.0, "x_relax": extrapolated, "y": y, "callback": callback}
    odl.solvers.pdhg(x, f, g, operator, iteration_count, **options)
