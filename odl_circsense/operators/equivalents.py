"""Users' own operator types, declared as equal to expressions in operators of known structure."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import odl


@singledispatch
def build_equivalent(operator: odl.Operator) -> odl.Operator | None:
    """Return the expression that is registered for the type of ``operator``, if there is one."""
    return None


def register_structure(
    operator_type: type[odl.Operator], build_structure: Callable[[Any], odl.Operator | None]
) -> None:
    """Declare the structure of your own operator class, for faster and better solves.

    Any linear operator works without this, through its own calls and an estimated
    preconditioner. With it, the solvers apply the returned operator instead. They then know its
    spectrum, batch axes, coils and views, and can estimate the scene beyond the image border.

    Parameters
    ----------
    operator_type : subclass of odl.Operator
        Its subclasses are included.
    build_structure : callable
        Gets an instance, and returns the same linear map as an expression in the operators of
        this package and of ODL, or None to leave that instance as it is. The domain must be the
        same. Each solve compares the two on a random image, and raises a ValueError if they differ.

    Examples
    --------
    >>> import numpy as np, odl_circsense as cs
    >>> class Shift(odl.Operator):
    ...     def __init__(self, space):
    ...         super().__init__(space, space, linear=True)
    ...
    ...     def _call(self, x):
    ...         return np.roll(x.asarray(), 1)
    >>> register_structure(Shift, lambda op: cs.CirculantOperator.from_psf(op.domain, [0, 0, 1]))
    >>> result = cs.reconstruct(Shift(odl.rn(4)), [4, 1, 2, 3], boundary="periodic")
    >>> result.x.asarray().round(1).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    if not (isinstance(operator_type, type) and issubclass(operator_type, odl.Operator)):
        raise TypeError(f"operator_type must be a subclass of odl.Operator, got {operator_type!r}")
    if not callable(build_structure):
        raise TypeError(f"build_structure must be callable, got {build_structure!r}")
    build_equivalent.register(operator_type, build_structure)
