"""Circulant sensing, learned patch priors and sparse reconstruction for ODL."""

import importlib
from types import ModuleType

from . import functionals
from .applications.deconvolve import deconvolve
from .applications.denoise import denoise_image
from .applications.stack import reconstruct_stack
from .core.iteration import ConvergenceWarning
from .files import load, load_default_prior, save
from .l1.solve_l1 import solve_l1
from .l1.steps import primal_dual_steps
from .learning.aperture import design_aperture
from .learning.coupled import learn_coupled
from .learning.design import design_sensing
from .learning.kernel import learn_kernel
from .learning.ksvd import learn_dictionary
from .learning.mask import learn_mask
from .learning.omp import omp
from .learning.prior import learn_prior
from .learning.sampling import (
    line_mask,
    random_mask,
    random_sensing,
    sample_patches,
    variable_density_mask,
)
from .learning.transform import learn_transform
from .noise.poisson import Poisson
from .operators.camera import ConvolutionOperator
from .operators.circulant import CirculantOperator
from .operators.diagnostics import adjoint_error, gram_error, mutual_coherence, psnr
from .operators.dictionary import PatchDictionary
from .operators.equivalents import register_structure
from .operators.fourier import MaskedFourierTransform
from .operators.nonuniform import NonuniformFourierTransform
from .operators.toeplitz import ToeplitzOperator
from .operators.transform import DoublySparseTransform
from .priors.learned import LearnedPrior
from .recovery.diagnostics import MisfitWarning
from .recovery.reconstruct import reconstruct, select_settings
from .recovery.settings import Settings
from .recovery.settings_file import load_settings, save_settings

__version__ = "0.3.0"

__all__ = [
    "CirculantOperator",
    "ConvergenceWarning",
    "ConvolutionOperator",
    "DoublySparseTransform",
    "LearnedPrior",
    "MaskedFourierTransform",
    "MisfitWarning",
    "NonuniformFourierTransform",
    "PatchDictionary",
    "Poisson",
    "Settings",
    "ToeplitzOperator",
    "adjoint_error",
    "deconvolve",
    "denoise_image",
    "design_aperture",
    "design_sensing",
    "functionals",
    "gram_error",
    "learn_coupled",
    "learn_dictionary",
    "learn_kernel",
    "learn_mask",
    "learn_prior",
    "learn_transform",
    "line_mask",
    "load",
    "load_default_prior",
    "load_settings",
    "mutual_coherence",
    "omp",
    "primal_dual_steps",
    "psnr",
    "random_mask",
    "random_sensing",
    "reconstruct",
    "reconstruct_stack",
    "register_structure",
    "sample_patches",
    "save",
    "save_settings",
    "select_settings",
    "solve_l1",
    "variable_density_mask",
]


def __getattr__(name: str) -> ModuleType:
    """Import `plot`, and with it Matplotlib, only when it is used."""
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
