"""The choice of a structure by the type of the base operator."""

from functools import singledispatch

import numpy as np

from ..operators.algebra import Identity, Stack
from ..operators.base import ArrayOperator
from ..operators.camera import ConvolutionOperator
from ..operators.circulant import CirculantOperator
from ..operators.conditioning import ray_geometry
from ..operators.encoding import Encoding
from ..operators.nonuniform import NonuniformFourierTransform
from .base import PixelStructure, Structure
from .convolution import CameraStructure, build_circulant_structure
from .fourier import FourierStructure, NonuniformStructure
from .ray import RayStructure


@singledispatch
def build_structure(operator: ArrayOperator, rows: np.ndarray) -> Structure:
    """Return the structure of some rows of a base operator."""
    return (Structure if ray_geometry(operator) is None else RayStructure)(operator, rows)


@build_structure.register
def _build_stack_structure(operator: Stack, rows: np.ndarray) -> Structure:
    is_pixel_sampling = all(isinstance(part, Identity) for part in operator.parts)
    return (PixelStructure if is_pixel_sampling else Structure)(operator, rows)


build_structure.register(Identity, PixelStructure)
build_structure.register(Encoding, FourierStructure)
build_structure.register(NonuniformFourierTransform, NonuniformStructure)
build_structure.register(CirculantOperator, build_circulant_structure)
build_structure.register(ConvolutionOperator, CameraStructure)
