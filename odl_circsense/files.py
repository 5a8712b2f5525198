"""Saving and loading operators and priors. docs/file-format.md describes the format."""

import json
import math
import os
import zipfile
import zlib
from importlib import resources
from tokenize import TokenError
from typing import Any

import numpy as np
import odl

from .core import checks, spaces
from .core.files import check_format, write_atomically
from .core.spaces import Space
from .operators.base import Adjoint, Inverse
from .operators.batch import mask_argument
from .operators.camera import ConvolutionOperator
from .operators.circulant import CirculantOperator
from .operators.dictionary import PatchDictionary
from .operators.fourier import MaskedFourierTransform
from .operators.nonuniform import NonuniformFourierTransform
from .operators.toeplitz import ToeplitzOperator
from .operators.transform import DoublySparseTransform
from .priors.learned import LearnedPrior
from .priors.weight_rule import WeightRule

_FORMAT = "odl_circsense"
_VERSION = 1
_MAX_ENTRIES = 2**31
_MAX_HEADER = 2**16

_CONVOLUTION = ("kernel", "mask", "normalize", "axes")
_ARGUMENTS: dict[type, tuple[str, ...]] = {
    CirculantOperator: _CONVOLUTION,
    ToeplitzOperator: _CONVOLUTION,
    ConvolutionOperator: ("psf", "sensor_shape", "binning", "axes"),
    PatchDictionary: ("atoms", "stride", "axes"),
    DoublySparseTransform: ("matrix", "patch_shape", "basis", "stride", "axes"),
    MaskedFourierTransform: ("mask", "coil_maps", "axes"),
    NonuniformFourierTransform: ("points", "coil_maps", "axes", "frame_axes"),
}
_OPTION_DEFAULTS = {"frame_axes": ()}  # for files from before an option existed


def _describe_space(space: Space, stored: dict[str, np.ndarray]) -> dict[str, Any]:
    stored["weights"] = np.asarray(spaces.own_weights(space))
    header = {"shape": [int(n) for n in space.shape], "dtype": space.dtype_identifier}
    header |= {"impl": space.impl, "device": str(space.device)}
    if isinstance(space, odl.DiscretizedSpace):
        stored |= {"min_pt": space.min_pt, "max_pt": space.max_pt}
        stored |= {f"grid_{i}": nodes for i, nodes in enumerate(space.grid.coord_vectors)}
        header["axis_labels"] = space.axis_labels
    return header


def _build_space(header: dict[str, Any], stored: dict[str, np.ndarray]) -> Space:
    shape = checks.sizes("shape", header["shape"])
    _check_size(math.prod(shape))
    options = {name: header[name] for name in ("dtype", "impl", "device")}
    try:
        plain = spaces.checked("space", odl.tensor_space(shape, **options))
    except (AssertionError, ValueError) as error:
        raise ValueError(
            f"its space {options} is not available; load(path, impl=..., device=...) moves it"
        ) from error
    weights = checks.nonnegative("weights", stored["weights"], shape)
    native = spaces.Layout("space", plain.real_space).native
    space = odl.tensor_space(
        shape, weighting=native(weights) if weights.ndim else float(weights), **options
    )
    if "axis_labels" not in header:
        return space
    grid = odl.RectGrid(*(stored[f"grid_{i}"] for i in range(len(shape))))
    partition = odl.RectPartition(odl.IntervalProd(stored["min_pt"], stored["max_pt"]), grid)
    return odl.DiscretizedSpace(partition, space, axis_labels=header["axis_labels"])


def _check_size(entries: int) -> None:
    if entries > _MAX_ENTRIES:
        raise ValueError(f"it declares {entries} entries, above the limit of {_MAX_ENTRIES}")


def save(path: str | os.PathLike[str], operator: odl.Operator | LearnedPrior) -> None:
    """Save a `LearnedPrior`, or an operator of this package or its adjoint or inverse.

    The file is a versioned ``.npz`` without pickle, written to exactly ``path``. If saving fails,
    a file that was there stays whole.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/blur.npz", CirculantOperator(odl.rn(3), [1, 2, 3]))
    ...     load(f"{folder}/blur.npz").kernel.tolist()
    [1.0, 2.0, 3.0]
    """
    describe = _describe_prior if isinstance(operator, LearnedPrior) else _describe_operator
    header, stored = describe(operator)
    header = {"format": _FORMAT, "version": _VERSION} | header
    with write_atomically(path) as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **stored)


def _describe_prior(prior: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    options = {"patch_shape": prior.patch_shape, "stride": prior.stride}
    stored = {"matrix": prior.matrix.toarray(), **prior.rule._asdict()}
    return {"operator": LearnedPrior.__name__, "options": options}, stored


def _describe_operator(operator: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    derived: list[str] = []
    while isinstance(operator, Adjoint | Inverse):
        derived.insert(0, "adjoint" if isinstance(operator, Adjoint) else "inverse")
        operator = getattr(operator, derived[0])
    if type(operator) not in _ARGUMENTS:
        raise TypeError(
            f"operator must be one of {', '.join(kind.__name__ for kind in _ARGUMENTS)} "
            "or a LearnedPrior, got "
            f"{type(operator).__name__}; save the parts of a composition one by one"
        )
    arguments = {name: getattr(operator, name) for name in _ARGUMENTS[type(operator)]}
    stored = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    if "mask" in stored:
        stored["mask"] = np.asarray(mask_argument(stored["mask"], operator.indices))
    if getattr(operator, "psf", None) is not None:
        stored["psf"] = operator.psf
    if "matrix" in arguments:
        stored["matrix"] = arguments["matrix"].toarray()
    options = {name: value for name, value in arguments.items() if name not in stored}
    space = operator.range if isinstance(operator, PatchDictionary) else operator.domain
    _check_size(space.size)
    header = {"operator": type(operator).__name__, "derived": derived, "options": options}
    return header | {"space": _describe_space(space, stored)}, stored


def _read_array(archive: zipfile.ZipFile, name: str, most_bytes: float) -> np.ndarray:
    """Read one array, after checking that the file can hold what its header declares."""
    member = archive.getinfo(name)
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > min(member.file_size, most_bytes):
            raise ValueError(f"{name} declares the shape {shape}, which is too large for it")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_operator(archive: zipfile.ZipFile, file_size: int, where: dict[str, str]) -> Any:
    if "header.npy" not in archive.namelist():
        raise ValueError("it has no header, so it was not written by odl_circsense.save")
    header = json.loads(str(_read_array(archive, "header.npy", _MAX_HEADER)))
    check_format(header, _FORMAT, _VERSION)
    most_bytes = 1100 * file_size  # deflate cannot compress more than that
    stored = {
        name.removesuffix(".npy"): _read_array(archive, name, most_bytes)
        for name in archive.namelist()
    }
    if header["operator"] == LearnedPrior.__name__:
        rule = [stored[name] for name in WeightRule._fields]
        return LearnedPrior(stored["matrix"], rule=rule, **header["options"])
    kind = {kind.__name__: kind for kind in _ARGUMENTS}[header["operator"]]
    space = _build_space(header["space"] | where, stored)
    if "sensor_shape" in header["options"]:
        _check_size(math.prod(checks.sizes("sensor_shape", header["options"]["sensor_shape"])))
    available = _OPTION_DEFAULTS | header["options"] | stored
    arguments: dict[str, Any] = {name: available[name] for name in _ARGUMENTS[kind]}
    if kind is NonuniformFourierTransform:
        arguments["unit"] = "cycles/fov"
    if kind is CirculantOperator and "psf" in stored:
        del arguments["kernel"]
        operator = CirculantOperator.from_psf(space, stored["psf"], **arguments)
    else:
        operator = kind(space, **arguments)
    for name in header["derived"]:
        operator = getattr(operator, checks.choice("derived", name, ("adjoint", "inverse")))
    return operator


def load(
    path: str | os.PathLike[str], *, impl: str | None = None, device: str | None = None
) -> Any:
    """Load an operator or a `LearnedPrior` that `save` wrote.

    ``impl`` and ``device`` move an operator; by default it returns to its saved back end.

    Raises
    ------
    ValueError
        If the file is damaged, foreign, from a newer format, or declares an absurd size.
    """
    where = {name: value for name, value in (("impl", impl), ("device", device)) if value}
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_operator(archive, os.fstat(file.fileno()).st_size, where)
        except (
            zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError,
            RuntimeError, SyntaxError, TokenError,
        ) as error:  # fmt: skip
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(
                f"path must be an intact operator file, got {os.fspath(path)!r}: {cause}; "
                "for settings, use load_settings"
            ) from error


def load_default_prior() -> LearnedPrior:
    """Return the `LearnedPrior` for photographs that ships with the package.

    It is trained for denoising and for circulant sensing, on the images that docs/l1.md credits.

    Examples
    --------
    >>> load_default_prior().ndim
    2
    """
    with resources.as_file(resources.files(__package__) / "priors" / "default_prior.npz") as path:
        return load(path)
