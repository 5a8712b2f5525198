"""reconstruct at its defaults beside FBP, and TV and svmbir at their best settings."""

import tempfile
import warnings

import numpy as np
import odl
import scipy.io
import scipy.ndimage as ndi
import svmbir
from algotom.prep.calculation import find_center_vo
from odl.applications import tomo
from PIL import Image
from skimage.filters import threshold_otsu
from skimage.transform import resize

import odl_circsense as cs
from odl_circsense.core.threads import THREADS
from odl_circsense.operators.projector import Projector

from .common import Table, best_of, duration, run_parts, save_images, time_to_reach, timed
from .stock import TotalVariation

ITERATIONS = 300
warnings.filterwarnings("ignore", "The 'astra_cpu' backend may be too slow")


def square(half, side):
    return odl.uniform_discr([-half] * 2, [half] * 2, (side, side), dtype="float32")


def scanner(space, geometry):
    return tomo.RayTransform(space, geometry, impl="astra_cpu")


class BestTV:
    """TV on ODL's pdhg. The search runs on the compiled twin of ASTRA's matrix, to save time."""

    def __init__(self, ray, data, score, weight, iterations=ITERATIONS, nonnegative=False):
        self.ray, self.data, self.score = ray, data, score
        self.norm = odl.power_method_opnorm(ray, xstart=ray.domain.one(), maxiter=10)
        self.twin = TotalVariation(
            Projector(ray.domain, ray.range, ray.geometry), self.norm, data, nonnegative
        )
        self.weight, self.image = best_of(
            lambda w: (w, self.twin.solve(w, iterations, 1e3)), lambda r: score(r[1]), weight, 2.0
        )[0]
        self.target = score(self.image) - 0.1

    def reached(self, x):
        return self.score(x.asarray()) >= self.target

    def seconds(self):
        """Return the time to within 0.1 dB of the best score, at the best ratio of the steps."""

        def time_of(problem, ratio):
            return time_to_reach(
                lambda callback: problem.solve(self.weight, ITERATIONS, ratio, callback),
                self.reached,
            )

        ratio = min(1e3 * 3.0 ** np.arange(-1, 3), key=lambda ratio: time_of(self.twin, ratio))
        return time_of(TotalVariation(self.ray, self.norm, self.data), ratio)


def slices(options):
    """Yield each slice's name, and its attenuation over water's on a fine grid and a coarse one."""
    archive, side = np.load(options.data / "ct/slices_hu.npz"), 64 if options.quick else 256
    for name in ("head", "abdomen")[:: options.every]:
        fine = (archive[name].clip(-1000) / 1000 + 1).astype("float32")
        yield name, fine, fine.reshape(side, -1, side, 512 // side).mean((1, 3))


def counted(lines, photons, rng, gains=1.0):
    """Return photon counts behind line integrals in mm of water, which takes 2% per mm."""
    return rng.poisson(photons * gains * np.exp(-0.02 * lines)).clip(1)


def integrals(counts, photons):
    return (-np.log(counts / photons) / 0.02).astype("float32")


def simulate(options, table, views, *, fan=False, photons=None):
    for name, fine, image in slices(options):
        space, rng, counts = square(128, len(image)), np.random.default_rng(0), None
        if fan:
            columns = 3 * len(image) // 2
            geometry = tomo.cone_beam_geometry(space, 500, 500, views, det_shape=columns)
        else:
            geometry = tomo.parallel_beam_geometry(space, views)
        ray, clean = scanner(space, geometry), scanner(square(128, 512), geometry)(fine).asarray()
        if photons:
            data = integrals(counts := counted(clean, photons, rng), photons)
        else:
            data = (clean + rng.normal(0, 0.002 * clean.max(), clean.shape)).astype("float32")

        def score(x):
            return cs.psnr(x, image)

        def ours(callback=None):
            return cs.reconstruct(ray, data, data_weights=counts, callback=callback).x.asarray()

        tv = BestTV(ray, data, score, 1e-3)
        images = {"FBP": tomo.fbp_op(ray)(data).asarray(), "TV": tv.image, "reconstruct": ours()}
        times = tv.seconds(), time_to_reach(ours, tv.reached), timed(ours)[0]
        case = f"{views} {'fan' if fan else 'parallel'} views"
        case += f", {photons:g} photons" if photons else ""
        table.row(case, name, *map(score, images.values()), *map(duration, times))
        path = options.out / f"ct {name} {case}.png".replace(",", "").replace(" ", "_")
        save_images(path, {"truth": image, **images}, vmin=0.6, vmax=1.4)


def new_table():
    times = "TV to its PSNR", "ours to that", "ours in all"
    return Table("CT from a finer grid, PSNR", "case", "slice", "FBP", "TV", "ours", *times)


def sparse_views(options):
    simulate(options, new_table(), 45)


def other_scans(options):
    table = new_table()
    simulate(options, table, 90)
    simulate(options, table, 45, fan=True)
    simulate(options, table, 45, photons=1e5)


def flaws(options):
    """180 views at a million photons, with the counts as weights."""
    cases = "no flaw", "1% gain errors", "three zingers", "a table"
    table = Table("Error inside the body, in HU", "slice", "FBP, no flaw", *cases)
    for name, fine, image in slices(options):
        space, rng = square(128, len(image)), np.random.default_rng(0)
        geometry, wide = tomo.parallel_beam_geometry(space, 180), np.pad(fine, 64)
        ray, body = scanner(space, geometry), ndi.binary_fill_holes(image > 0.5)
        lines = scanner(square(160, 640), geometry)(wide).asarray()
        wide[-48:-36, 170:-170] = 1.5
        scans = [
            counted(lines, 1e6, rng),
            counted(lines, 1e6, rng, rng.normal(1, 0.01, lines.shape[1])),
            counted(lines, 1e6, rng),
            counted(scanner(square(160, 640), geometry)(wide).asarray(), 1e6, rng),
        ]
        scans[2].flat[rng.choice(np.flatnonzero(lines > lines.mean()), 3)] = 3e6
        images = {"FBP": tomo.fbp_op(ray)(integrals(scans[0], 1e6)).asarray()}
        for case, counts in zip(cases, scans, strict=True):
            result = cs.reconstruct(ray, integrals(counts, 1e6), data_weights=counts)
            images[case] = result.x.asarray()
        table.row(name, *(1000 * np.sqrt(np.mean((x - image)[body] ** 2)) for x in images.values()))
        save_images(options.out / f"ct_{name}_flaws.png", images, vmin=0.8, vmax=1.2)


def tooth_scan(options, error=0):
    """Return the scanners and the data of every fourth view, and of the others."""
    archive, binning = np.load(options.data / "ct/tooth.npz"), 4 if options.quick else 1
    dark, white = (archive[name][:, 0].mean(axis=0) for name in ("dark", "white"))
    sinogram = -np.log((archive["data"][:, 0] - dark) / (white - dark))
    first = round(find_center_vo(sinogram, ncore=1) - 279.5) + error  # of 560 around the axis
    sinogram = sinogram[:, first : first + 560].reshape(181, -1, binning).mean(-1).astype("f4")
    angles, used = np.deg2rad(archive["theta_deg"]), np.arange(181) % 4 == 0
    detector = odl.uniform_partition(-280, 280, 560 // binning)
    for views in used, ~used:
        geometry = tomo.Parallel2dGeometry(odl.nonuniform_partition(angles[views]), detector)
        yield scanner(square(192, 384 // binning), geometry), sinogram[views]


def best_svmbir(ray, data, score):
    side, pitch = ray.domain.shape[0], float(ray.domain.cell_sides[0])
    grid = {"num_rows": side, "num_cols": side, "delta_channel": pitch, "roi_radius": side * pitch}
    angles = -ray.geometry.angles
    with tempfile.TemporaryDirectory() as folder:

        def solve(factor):
            return svmbir.recon(
                data[:, None], angles, sharpness=np.log2(factor), svmbir_lib_path=folder,
                positivity=False, verbose=0, **grid,
            )[0]  # fmt: skip

        return best_of(solve, score, 1.0, 2.0)[0]


def tooth(options):
    (ray, data), (others, unseen) = tooth_scan(options)

    def score(x):
        return cs.psnr(others(x), unseen)

    images = {
        "FBP": tomo.fbp_op(ray, filter_type="Hann")(data).asarray(),
        "TV": BestTV(ray, data, score, 1e-5).image,
        "svmbir": best_svmbir(ray, data, score),
        "reconstruct": cs.reconstruct(ray, data).x.asarray(),
    }
    table = Table("Tooth, 46 of 181 views, PSNR of the other views", *images)
    table.row(*map(score, images.values()))
    save_images(options.out / "ct_tooth.png", images, vmin=0, vmax=images["TV"].max())


def centre(options):
    table = Table("Tooth, with the axis of rotation moved", "pixels", "misfit", "warns")
    for error in 0, 3, -3:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = cs.reconstruct(*next(tooth_scan(options, error)))
        table.row(error, result.misfit, any(w.category is cs.MisfitWarning for w in caught))


def limited_angle(options):
    """An acrylic disc of 70 mm with holes, seen over 60 degrees."""
    scan = scipy.io.loadmat(options.data / "ct/htc2022_ta_sparse_example.mat", simplify_cells=True)
    truth = np.atleast_3d(Image.open(options.data / "ct/htc2022_ta_full_recon_fbp_seg.png"))
    scan, truth = scan["CtDataLimited"], truth[..., 0] > 0
    angles = odl.nonuniform_partition(np.radians(scan["parameters"]["angles"]))
    geometry = tomo.FanBeamGeometry(angles, odl.uniform_partition(-56, 56, 140), 410.66, 143.08)
    space = square(256 * scan["parameters"]["effectivePixelSizePost"], 128)
    ray, data = scanner(space, geometry), scan["sinogram"].reshape(121, -1, 4).mean(2)

    def score(x):
        x = resize(np.rot90(x), truth.shape, order=1)
        return np.corrcoef(truth.ravel(), (x > threshold_otsu(x)).ravel())[0, 1]

    # The middle of the disc is where the reference has it; its attenuation is under 0.036 per mm.
    x, y = space.meshgrid
    disc = np.hypot(x + 0.64, y + 1.0) < 35.3
    # A hundredth of the correlation counts as much as a decibel does in the search.
    tv = BestTV(ray, data, lambda x: 100 * score(x), 1e-5, 2000, nonnegative=True)
    images = {
        "non-negative TV": tv.image,
        "non-negative": cs.reconstruct(ray, data, nonnegative=True).x.asarray(),
        "within the disc": cs.reconstruct(ray, data, bounds=(0, 0.036 * disc)).x.asarray(),
    }
    table = Table("Limited angles, Matthews correlation with the reference", *images)
    table.row(*(f"{score(image):.3f}" for image in images.values()))
    save_images(options.out / "ct_limited_angle.png", images, vmin=0, vmax=0.045)


def micro_ct(options):
    """Slices on which no constant was chosen, from 30 views at half their resolution."""
    table = Table("Micro-CT of an iguana, 30 simulated views, PSNR", "slice", "TV", "ours")
    stack, rows = np.load(options.data / "ct/micro_ct.npz")["slices"], []
    for index in range(1, len(stack), 9 if options.quick else 3):
        fine = np.pad(stack[index] / 255, [(23, 23), (38, 39)]).astype("f4")
        truth, space = fine.reshape(128, 2, 128, 2).mean((1, 3)), square(128, 128)
        ray = scanner(space, tomo.parallel_beam_geometry(space, 30))
        exact = scanner(square(128, 256), ray.geometry)(fine).asarray()
        data = np.random.default_rng(0).normal(exact, 0.002 * exact.max()).astype("f4")
        tv = BestTV(ray, data, lambda x: cs.psnr(x, truth), 1e-3, nonnegative=True)
        ours = cs.reconstruct(ray, data, nonnegative=True).x
        rows.append([cs.psnr(x, truth) for x in (tv.image, ours)])
        table.row(index, *rows[-1])
    table.row("mean", *np.mean(rows, axis=0))


def clinical(options):
    """A low-dose slice of 512x512 from 360 views. svmbir's cached system matrix is not timed."""
    side, water = 128 if options.quick else 512, 0.016  # attenuation per pixel of 512x512
    units = np.load(options.data / "ct/slices_hu.npz")["abdomen"].clip(-1000)
    image = water * (1 + units / 1000) * (np.hypot(*np.indices(units.shape) - 255.5) < 250)
    fine = ndi.zoom(image, 2, order=3, grid_mode=True, mode="nearest").astype("f4")
    truth = image.reshape(side, -1, side, 512 // side).mean((1, 3))
    soft_tissue = ndi.binary_erosion(np.abs(truth / water - 1) < 0.3, iterations=2)
    partitions = odl.uniform_partition(0, np.pi, 360), odl.uniform_partition(-256, 256, side)
    ray = scanner(square(256, side), tomo.Parallel2dGeometry(*partitions))
    means = 1e5 * np.exp(-scanner(square(256, 1024), ray.geometry)(fine).asarray())
    counts = np.random.default_rng(0).poisson(means).clip(1)
    data, table = -np.log(counts / 1e5), Table("Clinical size", "", "error in HU", "time")

    def run_svmbir(**settings):
        settings |= {"weight_type": "transmission", "num_threads": THREADS, "verbose": 0}
        settings |= {"delta_channel": 512 / side, "svmbir_lib_path": str(options.out)}
        return svmbir.recon(data[:, None], -ray.geometry.angles, **settings)[0]

    def run_ours(settings=None):
        return cs.reconstruct(ray, data, data_weights=counts, nonnegative=True, settings=settings)

    def add_row(name, seconds, image):
        error = np.sqrt(np.mean((image - truth)[soft_tissue] ** 2))
        table.row(name, 1000 / water * error, duration(seconds))

    run_svmbir(max_iterations=1)
    add_row("svmbir", *timed(run_svmbir))
    seconds, result = timed(run_ours)
    add_row("reconstruct", seconds, result.x.asarray())
    add_row("with settings", *timed(lambda: run_ours(result.settings).x.asarray()))


if __name__ == "__main__":
    run_parts(
        __doc__, sparse_views, other_scans, flaws, tooth, centre, limited_angle, micro_ct, clinical
    )
