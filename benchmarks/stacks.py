"""reconstruct_stack on a local Dask cluster: beyond its memory, with a lost worker, and in time."""

import logging
import os
import pathlib
import tempfile
import time

import dask
import dask.array as da
import h5py
import numpy as np
import odl
import psutil
import zarr
from dask.distributed import Client, LocalCluster

import odl_circsense as cs

from .common import Table, duration, greys, run_parts, timed

WORKER_BYTES = 0.8e9  # Python with ODL and PyTorch takes half of that
EXPOSURES = 64
DASK = {
    "distributed.deploy.lost-worker-timeout": "120s",  # a busy machine restarts a worker slowly
    # A worker that pauses at 80% of its limit never resumes if libraries, not data, fill it.
    # Here it may not spill to disk either, and is killed at 95%.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.profile.enabled": False,  # it keeps an hour of call stacks
}


class Burst(odl.Operator):
    """Many exposures of one image, or their sum. Few operators take less work for each datum."""

    def __init__(self, domain, range):
        super().__init__(domain, range, linear=True)

    def _call(self, x):
        if x.ndim > self.range.ndim:
            return x.asarray().sum(0)
        return np.broadcast_to(x.asarray(), self.range.shape).copy()

    @property
    def adjoint(self):
        return Burst(self.range, self.domain)


def cluster(workers, folder):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,  # the loss of a worker would list all of its tasks
        local_directory=folder,
    )


def repeated(path, data, count):
    """Store ``count`` slices that cycle through ``data``; the files of the repeats are links."""
    shape = data.shape[1:]
    stored = zarr.create_array(
        path, shape=(count, *shape), chunks=(1, *shape), dtype=data.dtype, compressors=None
    )
    stored[: len(data)] = data
    chunks = [path.joinpath("c", str(place), *"0" * len(shape)) for place in range(count)]
    for place in range(len(data), count):
        chunks[place].parent.mkdir(parents=True)
        chunks[place].hardlink_to(chunks[place % len(data)])
    return stored


def stack(options):
    """Solve every slice from Zarr to Zarr, and kill one of the two workers halfway."""
    images = np.array(greys(options.data / "mr/brain"))[:, ::4, ::4]
    camera = Burst(odl.rn(images.shape[1:]), odl.rn((EXPOSURES, *images.shape[1:])))
    data = np.array([camera(image).asarray() for image in images])
    data += np.random.default_rng(0).normal(0, 0.5, data.shape)
    count = 3 * len(data) if options.quick else int(np.ceil(4 * WORKER_BYTES / data[0].nbytes))
    settings = {"prior": "tv", "reference": 0}
    expected = cs.reconstruct_stack(camera, data, **settings).compute()

    with tempfile.TemporaryDirectory(dir=options.out) as name:
        folder = pathlib.Path(name)
        source = repeated(folder / "data", data, count)
        lazy = cs.reconstruct_stack(camera, source, **settings)
        with cluster(2, folder) as own, Client(own) as client:
            first, started = set(client.run(os.getpid).values()), time.perf_counter()
            writing = client.compute(lazy.to_zarr(folder / "images", compute=False))
            killed_at, peak = None, 0
            while not writing.done():
                time.sleep(1)
                peak = max(peak, *(c.memory_info().rss for c in psutil.Process().children()))
                if killed_at is None and 2 * (done := len([*folder.glob("images/c/*")])) >= count:
                    psutil.Process(min(first)).kill()
                    killed_at = done
            writing.result()
            seconds = time.perf_counter() - started
            lost = len(first - set(client.run(os.getpid).values()))
        written = da.from_zarr(folder / "images").compute()
    difference = np.abs(written - expected[np.arange(count) % len(data)]).max()
    figures = {
        "slices": count,
        "data, GB": count * data[0].nbytes / 1e9,
        "limit of a worker, GB": WORKER_BYTES / 1e9,
        "peak of a worker, GB": peak / 1e9,
        "workers lost": lost,
        "written by then": killed_at,
        "largest difference from threads": f"{difference:.1e}",
        "time": duration(seconds),
    }
    Table("Zarr to Zarr", *figures).row(*figures.values())


def workers(options):
    """Time brain slices from half of their k-space, at the default settings."""
    step = 8 if options.quick else 2
    images = np.array(greys(options.data / "mr/brain") * 2)[:, ::step, ::step]
    shape, rng = images.shape[1:], np.random.default_rng(0)
    space, mask = odl.cn(shape, dtype="complex64"), cs.line_mask(shape, 0.5, rng=0)
    scanner = cs.MaskedFourierTransform(space, mask)
    data = np.array([scanner(image).asarray() for image in images])
    data += rng.normal(0, 0.02, (*data.shape, 2)) @ [1, 1j]
    lazy, seconds = cs.reconstruct_stack(scanner, data), []
    for count in 1, 2:
        with tempfile.TemporaryDirectory() as folder, cluster(count, folder) as own, Client(own):
            lazy[: 2 * count].compute()  # loads the compiled loops
            seconds.append(timed(lazy.compute)[0])
    table = Table(f"{len(images)} slices of {shape}", "one worker", "two workers", "speed-up")
    table.row(*map(duration, seconds), seconds[0] / seconds[1])


def coil_maps(options):
    """Sixteen MR slices, each with its own coil maps, from HDF5 to Zarr."""
    truth = np.array(greys(options.data / "mr/brain")[:16])[:, ::4, ::4]
    rows, columns = np.indices(truth.shape[1:]) / 32 - 1
    angles = np.add.outer(np.arange(16) / 5, np.arange(4) * np.pi / 2)[..., None, None]
    maps, mask = (
        1 / (rows + 1j * columns - 2 * np.exp(1j * angles)),
        cs.line_mask((64, 64), 0.4, rng=0),
    )
    images = np.fft.ifftshift(maps * truth[:, None], (2, 3))
    data = np.fft.fftshift(np.fft.fft2(images, norm="ortho"), (2, 3))[..., mask]
    data += np.random.default_rng(0).normal(0, 0.01, (*data.shape, 2)) @ [1, 1j]

    def build_scanner(index):
        return cs.MaskedFourierTransform(odl.cn(mask.shape), mask, maps[index])

    with tempfile.TemporaryDirectory() as directory, h5py.File(f"{directory}/scan.h5", "w") as file:
        file["data"] = data
        with cluster(2, directory) as workers, Client(workers):
            cs.reconstruct_stack(build_scanner, file["data"]).to_zarr(f"{directory}/images.zarr")
        stacked = zarr.open(f"{directory}/images.zarr")[:]
    differences = [
        cs.psnr(stacked[i], image) - cs.psnr(cs.reconstruct(build_scanner(i), data[i]).x, image)
        for i, image in enumerate(truth)
    ]
    table = Table("PSNR of a stack less that of separate calls", "worst", "mean", "best")
    table.row(min(differences), np.mean(differences), max(differences))


if __name__ == "__main__":
    with dask.config.set(DASK):
        run_parts(__doc__, stack, workers, coil_maps)
