"""Reconstruct a stack of MR slices in parallel. Needs dask[distributed]."""

import numpy as np
import odl
import pywt
from dask.distributed import Client, LocalCluster

import odl_circsense as cs


def main(step=1, picture="dask_stack.png"):
    images = [pywt.data.camera(), pywt.data.ascent(), pywt.data.aero(), pywt.data.camera().T]
    stack = np.array(images)[:, :: 2 * step, :: 2 * step] / 255
    space = odl.uniform_discr([0, 0], [1, 1], stack.shape[1:])
    scanner = cs.MaskedFourierTransform(space, cs.variable_density_mask(space.shape, 0.3, rng=0))
    measurements = [scanner(image).asarray() for image in stack]

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # One thread for each worker, since the workers already fill the cores.
    with (
        LocalCluster(n_workers=2, env={"NUMBA_NUM_THREADS": "1"}, **options) as cluster,
        Client(cluster) as client,
    ):
        shared = client.scatter(scanner, broadcast=True)
        results = client.gather(
            [client.submit(cs.reconstruct, shared, data) for data in measurements]
        )

    scores = [cs.psnr(result.x, image) for result, image in zip(results, stack, strict=True)]
    print("PSNR of each slice:", ", ".join(f"{score:.1f} dB" for score in scores))
    cs.plot.comparison(stack[0], results[0]).savefig(picture)
    return min(scores)


if __name__ == "__main__":
    main()
