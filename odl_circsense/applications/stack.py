"""Many slices with one model, on Dask."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Shape
from ..core.threads import one_thread
from ..operators.base import ArrayOperator
from ..operators.foreign import as_matrix
from ..recovery.batches import Outcome, Selections, solve_request
from ..recovery.diagnostics import warn_of_misfit
from ..recovery.reconstruct import complete_options
from ..recovery.request import Request
from ..selection.reference import compute_data_std, select_reference_index
from .allocator import retain_freed_memory
from .options import (
    DATA_SHAPED_OPTIONS,
    extract_arrays,
    insert_arrays,
)
from .slices import Portable, chunk_slices, import_dask, unwrap_array


def _partition_arrays(
    operator: ArrayOperator, data: Any, options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the data and the arrays with an axis of slices, on Dask; and the shared arrays."""
    data, shape = unwrap_array(data), operator.target.shape
    if data.shape[1:] != shape or not data.shape[0] > 0:
        raise ValueError(
            f"data must be one or more slices of shape {shape} along the first axis, "
            f"got shape {data.shape}"
        )
    stacked, shared = {"data": chunk_slices(data)}, {}
    for name, value in extract_arrays(options).items():
        value = unwrap_array(value)
        layout = operator.target if name in DATA_SHAPED_OPTIONS else operator.source
        if len(value.shape) != len(layout.shape) + 1:
            shared[name] = np.asarray(value)
        elif value.shape[0] == data.shape[0]:
            stacked[name] = chunk_slices(value)
        elif value.shape[0] == 1:
            shared[name] = np.asarray(value[0])
        else:
            raise ValueError(
                f"{'bounds' if name in ('low', 'high') else name} must be shared, or have a first "
                f"axis of {data.shape[0]} slices, got shape {value.shape}"
            )
    return stacked, shared


@contextmanager
def _name_slice_in_errors(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"slice {index}: {error}") from error


@dataclass(eq=False)
class _SliceSolver:
    """Solves single slices; ``names`` are those of the chunks that each task gets."""

    forward: ArrayOperator | Callable[[int], odl.Operator]
    options: dict[str, Any]
    shared: dict[str, Any]
    names: list[str]
    shape: Shape
    dtype: np.dtype
    references: Selections = field(default_factory=dict)
    client_pid: int = field(default_factory=os.getpid)

    def _merge_arrays(self, chunks: tuple[np.ndarray, ...]) -> dict[str, Any]:
        return self.shared | {
            name: chunk[0] for name, chunk in zip(self.names, chunks, strict=True)
        }

    def measure_slice(self, index: int, chunks: tuple[np.ndarray, ...]) -> np.ndarray:
        values = self._merge_arrays(chunks)
        return np.array([compute_data_std(values["data"], values.get("data_weights", 1))])

    def solve_chunks(
        self, index: int, chunks: tuple[np.ndarray, ...], progress: bool | None = False
    ) -> Outcome:
        values = self._merge_arrays(chunks)
        forward = self.forward if isinstance(self.forward, odl.Operator) else self.forward(index)
        request = Request(
            forward, values["data"], **insert_arrays(self.options, values), progress=progress
        )
        if request.layout.shape != self.shape:
            raise ValueError(
                f"forward must have a domain of shape {self.shape}, got {request.layout.shape}"
            )
        return solve_request(request, self.references)

    def solve_slice(self, index: int, chunks: tuple[np.ndarray, ...]) -> np.ndarray:
        if not np.any(self._merge_arrays(chunks).get("data_weights", 1)):
            return np.zeros((1, *self.shape), self.dtype)
        # A worker process has its own count of threads.
        with one_thread(os.getpid() != self.client_pid), retain_freed_memory():
            return self.solve_chunks(index, chunks).image[None].astype(self.dtype, copy=False)


def _run_task(
    solver: Portable, method: str, indices: np.ndarray, *chunks: np.ndarray
) -> np.ndarray:
    with _name_slice_in_errors(index := int(indices[0])):
        return getattr(solver.value, method)(index, chunks)


def _map_slices(
    solver: _SliceSolver, method: str, stacked: dict[str, Any], shape: Shape, dtype: Any
) -> Any:
    """Return the Dask array of a solver's method on each slice."""
    dask, output_axes = import_dask(), {f"output {axis}": size for axis, size in enumerate(shape)}
    # One node for all tasks; otherwise workers would keep a copy of the operator for each slice.
    inputs = [dask.delayed(Portable(solver), traverse=False, pure=False), None, method, None]
    inputs += dask.array.arange(len(stacked["data"]), chunks=1), ("slice",)
    for name, array in stacked.items():
        inputs += array, ("slice", *(f"{name} {axis}" for axis in range(1, array.ndim)))
    return dask.array.blockwise(
        _run_task,
        ("slice", *output_axes),
        *inputs,
        name=f"{method}-{uuid.uuid4().hex}",
        new_axes=output_axes,
        concatenate=True,
        meta=np.empty((0,) * (len(shape) + 1), dtype),
    )


def reconstruct_stack(
    forward: odl.Operator | Callable[[int], odl.Operator],
    data: Any,
    *,
    reference: int | None = None,
    **options: Any,
) -> Any:
    """Reconstruct each slice of a stack with one model, as a lazy Dask array.

    The call selects the grid, the noise model and the priors on one slice. Computing the
    result solves each slice with these, at weights that follow its own noise and brightness. With
    ``settings=``, each slice gets exactly those. Slices run on threads, or on `dask.distributed`
    when a client exists. It needs the extra ``dask``.

    Parameters
    ----------
    forward : linear ODL operator, or callable
        The operator of every slice, or a function that returns that of the slice with a given
        index, such as one with that slice's coil maps. Workers call it.
    data : NumPy, HDF5, Zarr or Dask array
        Of shape ``(n_slices, *forward.range.shape)``. It is not copied, so it must stay open and
        unchanged until the result is computed.
    reference : int, optional
        The slice on which the model is selected. By default the call reads all slices once, and
        takes a typical one among those that hold the object.
    **options
        Those of `reconstruct`, except ``callback``. ``data_weights``, ``init``, each bound and
        the background of a `Poisson` are shared, or have one more axis than a slice: the first.
        Weights must be in one unit throughout. A slice whose weights are all zero is black.

    Returns
    -------
    dask.array.Array
        Of shape ``(n_slices, *forward.domain.shape)``, with one slice in each chunk.

    Warns
    -----
    MisfitWarning
        If no image explains the reference slice.

    Examples
    --------
    >>> import odl_circsense as cs, pywt
    >>> volume = pywt.data.camera()[100:196, 200:232].reshape(3, 32, 32)
    >>> scanner = cs.MaskedFourierTransform(odl.rn((32, 32)), cs.line_mask((32, 32), 0.5, rng=0))
    >>> images = reconstruct_stack(scanner, [scanner(image) for image in volume])
    >>> images.shape, bool(np.abs(images.compute() - volume).mean() < 4)
    ((3, 32, 32), True)
    """
    options = complete_options(options)
    if options["callback"] is not None:
        raise ValueError("callback must be left out for a stack, whose slices are solved later")
    is_function = callable(forward) and not isinstance(forward, odl.Operator)
    operator = as_matrix("forward", forward(0) if is_function else forward)
    stacked, shared = _partition_arrays(operator, data, options)
    count, layout, progress = len(stacked["data"]), operator.source, options.pop("progress")
    options = insert_arrays(options, dict.fromkeys([*stacked, *shared]))  # Tasks carry no stack.
    dtype = np.dtype(arrays.dtype_name(single=layout.is_single, complex_=layout.is_complex))
    solver = _SliceSolver(
        forward if is_function else operator, options, shared, list(stacked), layout.shape, dtype
    )
    if reference is None:
        reference = select_reference_index(
            _map_slices(solver, "measure_slice", stacked, (), float).compute()
        )
    reference = checks.integer("reference", reference, -count, count - 1) % count
    chunks = import_dask().compute(
        *(array[reference : reference + 1] for array in stacked.values())
    )
    with _name_slice_in_errors(reference):
        outcome = solver.solve_chunks(reference, chunks, progress)
    warn_of_misfit(outcome.misfit)
    return _map_slices(
        replace(solver, references=outcome.selections), "solve_slice", stacked, layout.shape, dtype
    )
