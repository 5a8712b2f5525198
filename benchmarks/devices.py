"""The operators and solve_l1 on NumPy, on PyTorch's CPU back end, and on a GPU if there is one."""

import numpy as np
import odl
import pywt
import torch

import odl_circsense as cs

from .common import Table, command_line, duration, timed


def calls(space, image, atoms):
    coils = np.ones((8, *space.shape), "complex64")
    sensing, dictionary = cs.random_sensing(space, 0.3, rng=0), cs.PatchDictionary(space, atoms)
    operators = {
        "CirculantOperator": sensing,
        "PatchDictionary": dictionary,
        "DoublySparseTransform, stride 4": cs.DoublySparseTransform(space, np.eye(64), 8, stride=4),
        "MaskedFourierTransform, 8 coils": cs.MaskedFourierTransform(space, sensing.mask, coils),
    }
    for name, operator in operators.items():
        x = operator.domain.one()
        yield f"{name}, forward and adjoint", lambda: operator.adjoint(operator(x)), 10
    data = sensing(image)
    yield "solve_l1", lambda: cs.solve_l1(sensing, data, synthesis=dictionary, weight=0.005).x, 2
    prior = cs.load_default_prior()
    yield "solve_l1, default prior", lambda: cs.solve_l1(sensing, data, prior=prior).x, 1


def main():
    options = command_line(__doc__, data=False)
    back_ends = {"NumPy": {}, "PyTorch, CPU": {"impl": "pytorch"}}
    if torch.cuda.is_available():
        back_ends[torch.cuda.get_device_name()] = {"impl": "pytorch", "device": "cuda:0"}
    atoms = cs.learn_dictionary(
        cs.sample_patches(pywt.data.ascent(), 8, 20_000, rng=0), 256, 6, rng=0
    ).atoms
    table = Table("Single precision", "call", "size", *back_ends)
    for repeat in (1,) if options.quick else (1, 3):
        image = np.tile(pywt.data.camera() / 255, (repeat, repeat))
        times = {}
        for where in back_ends.values():
            for name, call, repeats in calls(
                odl.rn(image.shape, dtype="float32", **where), image, atoms
            ):
                # Reading one entry waits for the device.
                times.setdefault(name, []).append(
                    timed(lambda: call().data.ravel()[0].item(), repeats)[0]
                )
        for name, row in times.items():
            table.row(name, f"{len(image)}x{len(image)}", *map(duration, row))
    table = Table("learn_prior for denoising, 100 steps", "device", "time")
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        options = {"device": device, "maxiter": 100, "rng": 0}
        table.row(device, duration(timed(lambda: cs.learn_prior(pywt.data.ascent(), **options))[0]))


if __name__ == "__main__":
    main()
