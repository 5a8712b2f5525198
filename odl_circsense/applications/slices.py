"""Arrays in memory or on disk, as Dask arrays with one slice in each chunk."""

import io
import os
import pickle
import sys
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from ..core import arrays


def import_dask() -> ModuleType:
    try:
        import dask.array
    except ImportError as error:
        raise ImportError(
            "reconstruct_stack needs Dask; install it with pip install 'odl_circsense[dask]'"
        ) from error
    return dask


def _open_hdf5_dataset(path: str, name: str) -> Any:
    import h5py

    try:  # The caller may hold a writer's lock.
        return h5py.File(path, "r", locking=False)[name]
    except OSError:  # Within the caller's process, the locking flags must agree.
        return h5py.File(path, "r")[name]


def _reduce_stored_array(directory: str, value: Any) -> Any:
    """Pickle an HDF5 dataset or a Zarr store by its absolute path."""
    dataset_type: Any = getattr(sys.modules.get("h5py"), "Dataset", ())
    store_type: Any = getattr(sys.modules.get("zarr.storage"), "LocalStore", ())
    if isinstance(value, dataset_type):
        file = value.file
        file.flush()
        path = os.path.join(directory, file.filename)
        if file.driver == "sec2" and not (
            os.path.exists(path)
            and os.path.samestat(os.stat(path), os.fstat(file.id.get_vfd_handle()))
        ):
            raise ValueError(f"the open HDF5 file is not at {path!r}; open it by its absolute path")
        # A dataset that was reached through a link has the link's name, but not in its own file.
        return _open_hdf5_dataset, (path, file[value.ref].name)
    if isinstance(value, store_type):
        return partial(store_type, read_only=True), (os.path.join(directory, value.root),)
    return NotImplemented


def _restore_portable(content: bytes, directory: str, buffers: list[Any]) -> Portable:
    return Portable(pickle.loads(content, buffers=buffers), directory)


class Portable:
    """Holds a ``value`` whose HDF5 datasets and Zarr arrays a worker in any directory can open."""

    def __init__(self, value: Any, directory: str | None = None) -> None:
        self.value, self._directory = value, directory or os.getcwd()

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        import cloudpickle

        directory, file, buffers = self._directory, io.BytesIO(), list[Any]()

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                reduced = _reduce_stored_array(directory, value)
                return super().reducer_override(value) if reduced is NotImplemented else reduced

        # Arrays in memory go out of band, which avoids a copy.
        Pickler(file, 5, buffers.append).dump(self.value)
        buffers = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        return _restore_portable, (file.getvalue(), directory, buffers)


class _SliceReader:
    """Reads slices on demand. Dask would copy a NumPy array or a memory map as a whole."""

    def __init__(self, array: Any) -> None:
        self._array = Portable(array)
        self.shape, self.dtype, self.ndim = tuple(array.shape), array.dtype, len(array.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asanyarray(self._array.value[index])  # A mask stays, and is refused later.


def unwrap_array(value: Any) -> Any:
    """Return an array of any kind without reading it, and anything else as a NumPy array."""
    if hasattr(value, "space"):
        value = value.asarray()
    if isinstance(value, list | tuple):
        parts = [unwrap_array(part) for part in value]
        return (np.ma.stack if any(map(np.ma.is_masked, parts)) else np.array)(parts)
    return value if isinstance(getattr(value, "dtype", None), np.dtype) else arrays.to_numpy(value)


def chunk_slices(array: Any) -> Any:
    """Return a Dask array whose chunks are the slices along the first axis."""
    dask, chunks = import_dask(), (1, *array.shape[1:])
    if isinstance(array, dask.array.Array):
        return array.rechunk(chunks)
    meta = np.empty((0,) * len(chunks), array.dtype)
    return dask.array.from_array(_SliceReader(array), chunks, name=False, meta=meta)
