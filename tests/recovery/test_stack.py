"""Stacks of slices, and the parts of a diagonal operator."""

import pickle

import cloudpickle
import dask
import dask.array as da
import h5py
import numpy as np
import odl
import pytest
import pywt
from dask.distributed import Client, LocalCluster
from odl.applications import tomo

import odl_circsense as cs
from odl_circsense import reconstruct_stack

SIDE = 32
SPACE = odl.uniform_discr([-1, -1], [1, 1], (SIDE, SIDE), dtype="float32")
VOLUME = (pywt.data.camera()[90:282:2, 200:264:2] / 255).reshape(3, SIDE, SIDE).astype("float32")
SCANNER = cs.MaskedFourierTransform(SPACE, cs.variable_density_mask(SPACE.shape, 0.5, rng=0))


def measure(forward, volume, sigma=0.02):
    clean = np.array([forward(image).asarray() for image in volume])
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *clean.shape))
    return (clean + (real + 1j * imaginary if np.iscomplexobj(clean) else real)).astype(clean.dtype)


def ray_transform(impl):
    return tomo.RayTransform(SPACE, tomo.parallel_beam_geometry(SPACE, 12), impl=impl)


def error(image, truth):
    return np.sqrt(np.mean(np.abs(image - truth) ** 2))


DATA = measure(SCANNER, VOLUME)


@pytest.fixture(scope="module")
def smooth():
    return reconstruct_stack(SCANNER, DATA, prior="tv").compute()


@pytest.mark.parametrize("sigma", [0.0, 0.02])
def test_slices_are_as_good_as_separate_calls(sigma):
    data = measure(SCANNER, VOLUME, sigma)
    lazy = reconstruct_stack(SCANNER, data)
    assert isinstance(lazy, da.Array)
    assert lazy.chunksize == (1, SIDE, SIDE)
    images = lazy.compute()
    assert lazy.dtype == images.dtype == "float32"
    alone = np.array([cs.reconstruct(SCANNER, values).x.asarray() for values in data])
    assert error(images, VOLUME) < 1.1 * error(alone, VOLUME)


def test_slices_are_read_only_on_demand():
    read = set()

    def load_slice(index):
        read.add(index)
        return DATA[index % 3]

    slices = [
        da.from_delayed(dask.delayed(load_slice)(i), DATA.shape[1:], DATA.dtype) for i in range(50)
    ]
    lazy = reconstruct_stack(SCANNER, da.stack(slices), prior="tv", reference=7)
    lazy[20:22].compute()
    assert read == {7, 20, 21}


def test_settings_give_one_weight_to_slices_of_any_contrast():
    """Total variation at a weight w lowers a plateau by w times its perimeter over its area."""
    band = np.zeros((SIDE, SIDE), "float32")
    band[8:24] = 1
    data = measure(odl.IdentityOperator(SPACE), [VOLUME[1], band, 5 * band], 0.05)
    data[2] = data[1] + 4 * band
    forward = odl.IdentityOperator(SPACE)
    settings = cs.select_settings(forward, data[0], prior="tv", noise=0.05, strength=10)
    images = reconstruct_stack(forward, data, settings=settings, tol=0, maxiter=60).compute()
    losses = (data - images)[1:, 8:24].mean(axis=(1, 2))
    assert losses[0] > 0.01
    assert losses[1] == pytest.approx(losses[0], rel=0.1)


def test_empty_slices():
    data = measure(SCANNER, [0 * VOLUME[0]] * 4 + [VOLUME[1]])
    data[0], data[1] = 0, np.nan
    weights = np.array([[1], [0], [1], [1], [1]])
    images = reconstruct_stack(SCANNER, data, data_weights=weights).compute()
    assert np.abs(images[:2]).max() < 1e-6
    assert error(images[2:4], 0) < 0.01 and error(images[4], VOLUME[1]) < 0.04
    assert not reconstruct_stack(SCANNER, np.zeros_like(DATA)).compute().any()


@pytest.mark.xfail(reason="a third of the noise remains, not a quarter")
def test_slices_of_pure_noise_are_smoothed():
    data = measure(SCANNER, [0 * VOLUME[0]] * 4 + [VOLUME[1]])
    assert error(reconstruct_stack(SCANNER, data)[2:4].compute(), 0) < 0.005


def test_options_for_each_slice():
    forward, rng = odl.IdentityOperator(SPACE), np.random.default_rng(0)
    background, high = np.reshape([5, 50, 500], (3, 1, 1)), np.reshape([300, 300, 60], (3, 1, 1))
    counts = rng.poisson(200 * VOLUME + background).astype(float)
    weights = rng.random(counts.shape) < 0.8
    counts[~weights] = np.nan
    options = {"noise": cs.Poisson(background), "bounds": (0, high), "prior": "tv"}
    images = reconstruct_stack(forward, counts, data_weights=weights, **options).compute()
    assert images[2].max() <= 60 < images[0].max()
    assert np.abs((images - 200 * VOLUME)[:2].mean(axis=(1, 2))).max() < 2


def test_the_items_of_a_slice_keep_their_own_settings():
    space = odl.rn((5, SIDE, SIDE), dtype="float32")
    scanner, units = cs.MaskedFourierTransform(space, SCANNER.mask), 10.0 ** np.arange(5)[:, None]
    images = reconstruct_stack(scanner, DATA[:2, None] * units, prior="tv").compute()
    assert error(images[:, 4] / 1e4, images[:, 0]) < 2e-3


def test_zarr_memory_maps_and_uneven_chunks(tmp_path, smooth):
    np.save(tmp_path / "data.npy", DATA)
    for data in np.load(tmp_path / "data.npy", mmap_mode="r"), da.from_array(DATA, (2, 100)):
        assert np.array_equal(reconstruct_stack(SCANNER, data, prior="tv").compute(), smooth)
    zarr = pytest.importorskip("zarr")
    da.from_array(DATA, (2, 100)).to_zarr(tmp_path / "in.zarr")
    reconstruct_stack(SCANNER, zarr.open(tmp_path / "in.zarr"), prior="tv").to_zarr(tmp_path / "x")
    assert np.array_equal(zarr.open(tmp_path / "x")[:], smooth)


@pytest.mark.parametrize("impl", ["astra_cpu", "skimage"])
@pytest.mark.slow
def test_ray_transforms_survive_threads_and_pickling(impl):
    ray = ray_transform(impl)
    data = measure(ray, VOLUME[:2])
    settings = cs.select_settings(ray, data[0], noise=0.02, prior="tv", boundary="zero")
    lazy = reconstruct_stack(ray, data, settings=settings, maxiter=3)
    serial = lazy.compute(scheduler="synchronous")
    assert np.array_equal(lazy.compute(num_workers=2), serial)
    assert np.array_equal(pickle.loads(pickle.dumps(lazy))[0].compute(), serial[0])
    assert error(serial, VOLUME[:2]) < 0.1


def test_the_weight_follows_the_noise_of_each_slice():
    forward, deviations = odl.IdentityOperator(SPACE), np.array([0.002, 0.03, 0.2])[:, None, None]
    data = VOLUME + deviations * (measure(forward, VOLUME, 1) - VOLUME)
    images = reconstruct_stack(forward, data, reference=1).compute()
    for image, values, truth in zip(images, data, VOLUME, strict=True):
        assert error(image, truth) < 1.25 * error(
            cs.reconstruct(forward, values).x.asarray(), truth
        )


def test_an_error_names_its_slice():
    data = DATA.copy()
    data[2, 5] = np.nan
    with pytest.raises(ValueError, match=r"slice 2: data must be finite.*data_weights"):
        reconstruct_stack(SCANNER, data, reference=0, prior="tv").compute()


@pytest.mark.parametrize("container", [np.ma.stack, list])
def test_masked_entries_are_refused(container):
    slices = container([np.ma.masked_greater(image, image.mean()) for image in VOLUME])
    with pytest.raises(ValueError, match=r"masked entries.*data_weights"):
        reconstruct_stack(odl.IdentityOperator(SPACE), slices)


def test_each_slice_has_its_own_coil_maps(tmp_path, monkeypatch):
    rows, columns = np.indices(SPACE.shape) / 16 - 1
    poles = 2 * np.exp(1j * np.add.outer([0, 0.5, 1], [0, 2, 4]))[..., None, None]
    maps, mask = 1 / (rows + 1j * columns - poles), cs.line_mask(SPACE.shape, 0.5, rng=0)
    scanners = [cs.MaskedFourierTransform(odl.cn(SPACE.shape), mask, item) for item in maps]
    data = np.concatenate([measure(scanners[i], VOLUME[[i]], 0.01) for i in range(3)])
    monkeypatch.chdir(tmp_path)
    with h5py.File("scan.h5", "w") as file:
        file["data"], file["maps"] = data, maps
        stored_maps = file["maps"]

        def build_scanner(index):
            return cs.MaskedFourierTransform(odl.cn(mask.shape), mask, stored_maps[index])

        lazy = reconstruct_stack(build_scanner, file["data"], prior="tv")
        pickled = cloudpickle.dumps(lazy)
        monkeypatch.chdir(tmp_path.parent)  # A worker may run in another directory.
        images = pickle.loads(pickled).compute()
    for image, scanner, values, truth in zip(images, scanners, data, VOLUME, strict=True):
        alone = cs.reconstruct(scanner, values, prior="tv").x
        assert cs.psnr(image, truth) > cs.psnr(alone, truth) - 0.3


def test_a_cluster_reads_hdf5(tmp_path, smooth):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["data"] = DATA
        lazy = reconstruct_stack(SCANNER, file["data"], prior="tv")
        assert np.array_equal(lazy.compute(), smooth)
        with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
            np.testing.assert_allclose(lazy.compute(), smooth, atol=1e-4)
            assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        (DATA[0], {}, ValueError, "slices of shape"),
        (DATA[:0], {}, ValueError, "one or more slices"),
        (DATA, {"data_weights": np.ones((2, 1))}, ValueError, "first axis of 3 slices"),
        (DATA, {"reference": 3}, ValueError, "reference must be"),
        (DATA, {"callback": print}, ValueError, "callback must be left out"),
        (DATA, {"strength": -1}, ValueError, "strength must be"),
        (DATA, {"strenght": 1}, TypeError, "strenght"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(data, options, kind, message):
    with pytest.raises(kind, match=message):
        reconstruct_stack(SCANNER, data, **options)


def test_the_parts_of_a_diagonal_are_separate_problems():
    ray = ray_transform("astra_cpu")
    forward, data = odl.DiagonalOperator(ray, 2), measure(ray, VOLUME[:2])
    options = {"noise": 0.02, "prior": "tv", "maxiter": 3}
    result = cs.reconstruct(forward, forward.range.element(data), **options)
    assert result.x in forward.domain
    assert len(result.choices) == 2
    alone = cs.reconstruct(ray, data[1], **options)
    np.testing.assert_allclose(result.x[1].asarray(), alone.x.asarray(), atol=1e-4)
    np.testing.assert_allclose(result.residual[1], alone.residual, atol=1e-4)


def test_a_diagonal_of_different_scaled_and_masked_parts():
    other = cs.MaskedFourierTransform(SPACE, cs.line_mask(SPACE.shape, 0.75, rng=0))
    mask = other.range.element(np.arange(other.range.size) % 7 * 1.0)
    parts = [3 * SCANNER, odl.MultiplyOperator(mask) * other]
    forward = 2 * odl.DiagonalOperator(*parts)
    data = forward(forward.domain.element(VOLUME[:2]))
    result = cs.reconstruct(forward, data, prior="tv")
    for part, values, image in zip(parts, data, result.x, strict=True):
        alone = cs.reconstruct(2 * part, values, prior="tv").x.asarray()
        np.testing.assert_allclose(image.asarray(), alone, atol=1e-3)


def test_the_parts_of_a_diagonal_can_be_solved_together():
    forward = odl.DiagonalOperator(SCANNER, 3)
    result = cs.reconstruct(forward, DATA, axes=(0, 1, 2), prior="tv")
    assert len(result.choices) == 1
    assert error(result.x.asarray(), VOLUME) < 0.05


def test_a_diagonal_needs_images_of_one_shape():
    forward = odl.DiagonalOperator(*(odl.IdentityOperator(odl.rn(n)) for n in (5, 6)))
    with pytest.raises(ValueError, match="images of one shape"):
        cs.reconstruct(forward, forward.range.one())
