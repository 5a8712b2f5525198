"""`deconvolve` on camera shake, lensless captures and microscope stacks, beside tuned peers."""

import io
import resource

import numpy as np
import scipy.fft
import scipy.ndimage as ndi
import scipy.signal
from PIL import Image
from skimage.restoration import denoise_tv_chambolle

import odl_circsense as cs
from examples.snapshot_video import Snapshot
from odl_circsense.core.threads import THREADS

from .common import Table, best_of, duration, run_parts, save_images, timed


def psnr(image, truth):
    return cs.psnr(image, truth, peak=1)


def spectrum(psf, grid):
    """The transfer function on a periodic grid of a PSF whose centre is at ``size // 2``."""
    padded = np.pad(psf, [(0, n - p) for n, p in zip(grid, psf.shape, strict=True)])
    centred = np.roll(padded, [-(p // 2) for p in psf.shape], range(psf.ndim))
    return scipy.fft.rfftn(centred.astype("f4"))


def admm_tv(image, psf, weights, rounds):
    """Yield, for each weight, the non-negative image of least ``|C H x - y|^2 / 2 + weight TV(x)``.

    C crops a padded scene to the sensor. The splitting is that of the DiffuserCam paper. Each
    weight starts from the last one's solution.
    """
    if image.ndim == 3:
        colours = [admm_tv(plane, psf, weights, rounds) for plane in np.moveaxis(image, -1, 0)]
        yield from map(np.dstack, zip(*colours, strict=True))
        return
    grid = [scipy.fft.next_fast_len(int(n), real=True) for n in np.add(image.shape, psf.shape)]
    padding = [(0, g - n) for g, n in zip(grid, image.shape, strict=True)]
    data, seen = (np.pad(part.astype("f4"), padding) for part in (image, np.ones(image.shape)))
    blur = spectrum(psf / psf.sum(), grid)
    laplacian = spectrum(np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]), grid).real
    x = blurred = np.full(grid, image.mean(), "f4")
    slopes, (u_data, u_sign), u_slopes = (np.zeros((2, *grid), "f4") for _ in range(3))
    for weight in weights:
        rho_data, rho_slopes, rho_sign = 0.1, 10 * weight, weight
        gains = rho_data * np.abs(blur) ** 2 + rho_slopes * laplacian + rho_sign
        for _ in range(rounds):
            fitted = (data + rho_data * (blurred + u_data)) / (seen + rho_data)
            edges = slopes + u_slopes
            edges *= 1 - 0.1 / np.maximum(np.hypot(*edges), 0.1)  # weight / rho_slopes
            light = (x + u_sign).clip(0)
            pull = sum(np.roll(e, 1, axis) - e for axis, e in enumerate(edges - u_slopes))
            total = scipy.fft.rfftn(rho_slopes * pull + rho_sign * (light - u_sign))
            total = (total + rho_data * blur.conj() * scipy.fft.rfftn(fitted - u_data)) / gains
            x, blurred = scipy.fft.irfftn(total, grid), scipy.fft.irfftn(total * blur, grid)
            slopes = np.stack([np.roll(x, -1, axis) - x for axis in range(2)])
            u_data += blurred - fitted
            u_slopes += slopes - edges
            u_sign += x - light
        yield x[: image.shape[0], : image.shape[1]].clip(0)


def compare(title, cases, score, weights, rounds):
    """Score `deconvolve`, and ADMM-TV at the one weight that is best in the mean."""
    table = Table(title, "capture", "deconvolve", *(f"ADMM-TV {w:.2g}" for w in weights))
    rows = []
    for name, image, psf, truth in cases:
        results = cs.deconvolve(image, psf).x.asarray(), *admm_tv(image, psf, weights, rounds)
        rows.append([score(result, truth) for result in results])
        table.row(name, *rows[-1])
    ours, *theirs = np.mean(rows, axis=0)
    table.row("mean", ours, *theirs)
    print(f"\ndeconvolve {ours:.2f} dB, ADMM-TV at its best weight {max(theirs):.2f} dB")


def aligned_psnr(image, sharp):
    """At the best quarter-pixel shift, without a border of 15 pixels."""

    def at(shift):
        whole, fraction = np.divmod(shift, 1)
        moved = np.roll(image, whole.astype(int), (0, 1))
        for axis, share in enumerate(fraction):
            moved = moved + share * (np.roll(moved, 1, axis) - moved) if share else moved
        return psnr(moved[15:-15, 15:-15], sharp[15:-15, 15:-15])

    image = image.clip(0, 1)
    whole = max(np.indices((11, 11)).reshape(2, -1).T - 5, key=at)
    return max(map(at, whole + (np.indices((7, 7)).reshape(2, -1).T - 3) / 4))


def shake(options):
    """The scenes on which no constant was chosen."""
    data = np.load(options.data / "optics/levin09_other_scenes.npz")
    cases = [
        (f"scene {i + 1}, kernel {k + 1}", capture / 255, data[f"kernel{k + 1}"], sharp / 255)
        for i, (sharp, captures) in enumerate(zip(data["sharp"], data["blurred"], strict=True))
        for k, capture in enumerate(captures)
    ][:: 16 if options.quick else options.every]
    weights = 8e-4, 4e-4, 2e-4, 1e-4
    compare("Real camera shake: PSNR in dB", cases, aligned_psnr, weights, 80)


def speed(options):
    """The whole call, in runs of 60 rounds of ADMM-TV at one weight."""
    data, rows = np.load(options.data / "optics/levin09.npz"), []
    for k in range(0, 8, 8 if options.quick else 2):
        image, psf = data["blurred"][0, k] / 255, data[f"kernel{k + 1}"]
        settings = cs.deconvolve(image, psf).settings
        with scipy.fft.set_workers(THREADS):
            peer = timed(lambda: next(admm_tv(image, psf, [2e-4], 60)), 3)[0]
        ours = [
            timed(lambda: cs.deconvolve(image, psf, settings=s), 3)[0] for s in (None, settings)
        ]
        rows.append([peer, *ours])
    peer, *ours = np.mean(rows, axis=0)
    table = Table("255x255", "ADMM-TV", "deconvolve", "with settings", "in runs", "with settings")
    table.row(*map(duration, (peer, *ours)), *np.divide(ours, peer))


def large(options):
    """A mosaic of photographs in colour, shaken and stored in 8 bits."""
    files = map(Image.open, sorted((options.data / "bsds300/test").iterdir()))
    photos = [np.asarray(file) for file in files if file.size == (481, 321)]
    mosaic = np.vstack([np.hstack(np.roll(photos, -9 * row, 0)[:9]) for row in range(10)])
    psf = np.load(options.data / "optics/levin09.npz")["kernel3"].astype("f4")
    table = Table("Large photographs", "megapixels", "time", "gain in dB", "whole process, GB")
    for rows, columns in [(750, 1000), (3000, 4000)][: 1 if options.quick else 2]:
        sharp = mosaic[:rows, :columns]
        image = ndi.convolve(sharp, psf[..., None], output="f4").round().astype("u1")
        seconds, result = timed(lambda: cs.deconvolve(image, psf))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        gain = psnr(result.x, sharp) - psnr(image, sharp)
        table.row(rows * columns / 1e6, duration(seconds), gain, peak)


def gain_matched_psnr(image, lensed):
    """Against a camera with a lens, after matching each colour's gain."""
    image, truth = image[32:, 33:-20], lensed[32:, 33:-20].clip(0, 1)
    gains = (image * truth).sum((0, 1)) / (image**2).sum((0, 1))
    return psnr((gains * image).clip(0, 1), truth)


def lensless(options):
    data = np.load(options.data / "optics/diffusercam_pairs.npz")
    cases = [
        (i + 1, capture, data["psf_fitted"], lensed)
        for i, (capture, lensed) in enumerate(zip(data["diffuser"], data["lensed"], strict=True))
    ][:: 3 if options.quick else options.every]
    weights = 3e-4, 1e-4, 3e-5, 1e-5, 3e-6
    compare("Real lensless captures: PSNR in dB", cases, gain_matched_psnr, weights, 100)


def richardson_lucy(counts, psf, rounds):
    """Yield each iterate, for a scene that is dark outside the stack."""
    grid = [n + p // 2 for n, p in zip(counts.shape, psf.shape, strict=True)]
    blur, inside = spectrum(psf, grid), tuple(map(slice, counts.shape))

    def filtered(x, multiplier):
        return scipy.fft.irfftn(scipy.fft.rfftn(x.astype("f4"), grid) * multiplier, grid)[inside]

    x, seen = np.full(counts.shape, counts.mean()), filtered(np.ones(counts.shape), blur.conj())
    for _ in range(rounds):
        x = x * filtered(counts / filtered(x, blur).clip(1e-6), blur.conj()).clip(0) / seen
        yield x


def bars(options):
    data = np.load(options.data / "optics/stack_bars.npz")
    truth, psf = data["actual"] / data["actual"].max(), data["kernel"] / data["kernel"].sum()
    blurred = scipy.signal.fftconvolve(truth, np.pad(psf, (0, 1)), "same").clip(0)
    table = Table(
        "Hollow bars under a wide-field PSF: PSNR in dB",
        *("peak count", "deconvolve", "Richardson-Lucy", "at iteration", "of"),
    )
    for peak, rounds in [(30, 1000), (1000, 6000)][:: 2 if options.quick else options.every]:
        gain = peak / blurred.max()
        counts = np.random.default_rng(0).poisson(gain * blurred)
        ours = cs.deconvolve(counts, psf, noise="poisson").x.asarray()
        theirs = [psnr(x / gain, truth) for x in richardson_lucy(counts, psf, rounds)]
        table.row(peak, psnr(ours / gain, truth), max(theirs), np.argmax(theirs) + 1, rounds)


def bead(options):
    """A measured stack without a truth, to be looked at."""
    data = np.load(options.data / "optics/stack_bead.npz")
    result = cs.deconvolve(data["data"], data["kernel"])
    print(f"\nA measured bead: {result}")
    pictures = {}
    for name, stack in ("measured", data["data"]), ("deconvolved", result.x.asarray()):
        pictures |= {f"{name}, xy": stack[26], f"{name}, xz": stack[:, 31]}
    save_images(options.out / "bead.png", pictures, vmin=0)


def hand(options):
    """A measured lensless capture without a truth, to be looked at."""
    data = np.load(options.data / "optics/diffusercam_hand.npz")
    result = cs.deconvolve(data["raw"], data["psf"])
    print(f"\nA hand before a DiffuserCam: {result}")
    pictures = {"capture": data["raw"], "deconvolved": result.x.asarray()}
    save_images(options.out / "hand.png", pictures, vmin=0)


def solve_gap_tv(masks, data, weight):
    """Run 100 iterations of Yuan's accelerated generalized alternating projection."""
    video, target, counts = masks * data, data.copy(), masks.sum(axis=0).clip(1)
    for _ in range(100):
        prediction = (masks * video).sum(axis=0)
        target += data - prediction
        video = video + masks * (target - prediction) / counts
        video = denoise_tv_chambolle(video, weight, max_num_iter=5, channel_axis=0)
    return video


def snapshot(options):
    """Real video, coded in simulation."""
    table = Table("Eight frames from one exposure: mean PSNR in dB", "video", "ours", "GAP-TV")
    for name in ["runner", "traffic", "drop"][:: 3 if options.quick else options.every]:
        data = np.load(options.data / f"optics/snapshot_{name}.npz")
        frames, camera = data["frames"] / 255, Snapshot(1.0 * data["masks"])
        masks, exposure = data["masks"].astype("f4"), camera(frames).asarray().astype("f4")

        def score_video(video):
            return np.mean(list(map(psnr, video.clip(0, 1), frames, strict=True)))

        ours = cs.reconstruct(camera, camera(frames)).x.asarray()
        theirs = best_of(lambda w: solve_gap_tv(masks, exposure, w), score_video, 0.1, 2.0)[0]
        table.row(name, score_video(ours), score_video(theirs))


def draw_psf(rng):
    """A Gaussian, a disc, a shake or a profile with long tails, of 25x25 taps."""
    radius, size = np.hypot(*(np.indices((25, 25)) - 12)), rng.uniform(0.6, 2.5)
    path = np.cumsum(np.cumsum(rng.normal(size=(2, 400)), 1) + rng.normal(0, 10, (2, 1)), 1)
    path = (path - path.mean(1, keepdims=True)) * 5 * size / np.ptp(path, axis=1).max()
    shapes = {
        "Gaussian": np.exp(-(radius**2) / (2 * size**2)),
        "disc": (1.8 * size + 0.5 - radius).clip(0, 1),
        "shake": ndi.gaussian_filter(np.histogram2d(*path, 25, [[-12.5, 12.5]] * 2)[0], 0.5),
        "long tails": (1 + (radius / size) ** 2) ** -2.0,
    }
    name = rng.choice(list(shapes))
    return name, shapes[name] / shapes[name].sum()


def draw_file(rng, light):
    """Return a format's name, the image as it is read from such a file, and its white."""
    name = rng.choice(["float", "8 bits", "12 bits in 16", "16 bits", "JPEG"])
    if name == "float":
        return name, light.astype("f4"), 1
    white = {"12 bits in 16": 4095, "16 bits": 65535}.get(name, 255)
    image = (white * light).round().clip(0, white).astype("u1" if white == 255 else "u2")
    if name == "JPEG":
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=int(rng.integers(75, 96)))
        image = np.asarray(Image.open(file))
    return name, image, white


def draw(seed, photographs, side=96):
    """Return a description, a file, a PSF as it was measured, and the truth in the file's unit."""
    rng = np.random.default_rng(seed)
    mode, exposure = rng.choice(["L", "L", "RGB"]), rng.choice([0.3, 1.0, 1.0, 1.5])
    scene = exposure * np.asarray(Image.open(rng.choice(photographs)).convert(mode)) / 255
    i, j = (rng.integers(n - side - 23) for n in scene.shape[:2])
    scene = scene[i : i + side + 24, j : j + side + 24]
    blur, psf = draw_psf(rng)
    light = scipy.signal.fftconvolve(scene, psf if mode == "L" else psf[..., None], "valid", (0, 1))
    noise, sigma = rng.choice(["white", "photons"]), np.exp(rng.uniform(*np.log([0.002, 0.05])))
    if noise == "white":
        light = light + rng.normal(0, sigma, light.shape)
    else:
        light = rng.poisson(light.clip(0) / sigma**2) * sigma**2
    file, image, white = draw_file(rng, light)
    if rng.random() < 0.5:
        dark, deviation = rng.uniform(0.01, 0.1), np.exp(rng.uniform(*np.log([0.001, 0.01])))
        psf = 3000 * (psf / psf.max() + rng.normal(dark, deviation, psf.shape))
        blur, psf = f"measured {blur}", psf.round().clip(0).astype("u2")
    name = f"{mode}, exposure {exposure}, {blur}, {noise} {sigma:.3f}, {file}"
    return name, image, psf, white * scene[12:-12, 12:-12]


def draws(options, folder="bsds300/test"):
    photographs = sorted((options.data / folder).iterdir())
    table = Table("Seeded draws: gain in dB over the input", "seed", "draw", "gain")
    gains = []
    for seed in range(0, 100, 20 if options.quick else options.every):
        name, image, psf, truth = draw(seed, photographs)
        gains.append(psnr(cs.deconvolve(image, psf).x, truth) - psnr(image, truth))
        table.row(seed, name, gains[-1])
    print(
        f"\n{len(gains)} draws: least {min(gains):.2f} dB, median {np.median(gains):.2f} dB, "
        f"{np.count_nonzero(np.less(gains, -0.2))} more than 0.2 dB worse than the input"
    )


if __name__ == "__main__":
    run_parts(__doc__, shake, speed, large, lensless, bars, bead, hand, snapshot, draws)
