"""Costs that need a fresh process: the import, compilation, and the largest reconstructions."""

import os
import subprocess
import sys
import tempfile

from .common import Table, command_line, duration

IMPORT = """
import odl, time
started = time.perf_counter()
import odl_circsense
print(time.perf_counter() - started)
"""
MAIN_JOB = """
import odl, pywt, time, odl_circsense as cs
image, space = pywt.data.camera()[::8, ::8] / 255, odl.rn((64, 64))
started = time.perf_counter()
sensing = cs.design_sensing(space, image, 0.3, rng=0)
cs.reconstruct(sensing, sensing(image))
atoms = cs.learn_dictionary(cs.sample_patches(image, 8, 500, rng=0), 256, 6, maxiter=2).atoms
cs.learn_kernel(cs.PatchDictionary(space, atoms))
cs.solve_l1(sensing, sensing(image), synthesis=cs.PatchDictionary(space, atoms), tol=0.1)
print(time.perf_counter() - started)
"""
LARGE = """
import numpy as np, odl, pywt, scipy.ndimage, time, odl_circsense as cs
shape, photo = {shape}, pywt.data.camera() / 255
if len(shape) == 3:
    photo = np.array([np.roll(photo[::4, ::4], shift, 1) for shift in range(128)])
image = scipy.ndimage.zoom(photo, np.divide(shape, photo.shape), order=1)
sensing = cs.design_sensing(odl.rn(shape), photo, 0.25, rng=0)
started = time.perf_counter()
x = cs.reconstruct(sensing, sensing(image), effort="{effort}", maxiter={maxiter}).x
print(time.perf_counter() - started, cs.psnr(x, image))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def run(code, **environment):
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return list(map(float, output.split()))


def main():
    options = command_line(__doc__, data=False)
    table = Table("Start-up", "what", "time")
    table.row(
        "import odl_circsense, after import odl", duration(min(run(IMPORT)[0] for _ in range(3)))
    )
    with tempfile.TemporaryDirectory() as folder:
        for state in "empty", "filled":
            table.row(
                f"both routes at 64x64, cache {state}",
                duration(run(MAIN_JOB, NUMBA_CACHE_DIR=folder)[0]),
            )
    table = Table("reconstruct, 25%", "shape", "effort", "time", "PSNR", "whole process, GB")
    for shape in [(512, 512), (32, 32, 32)] if options.quick else [(2048, 2048), (128, 128, 128)]:
        for effort, maxiter in ("normal", None), ("high", 6):
            seconds, psnr, kilobytes = run(
                LARGE.format(shape=shape, effort=effort, maxiter=maxiter)
            )
            name = f"{effort}, {maxiter} rounds" if maxiter else effort
            table.row("x".join(map(str, shape)), name, duration(seconds), psnr, kilobytes / 1e6)


if __name__ == "__main__":
    main()
