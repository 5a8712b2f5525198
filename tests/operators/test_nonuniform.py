import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import odl
import pytest
import scipy.linalg
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs

shapes = st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple)
generators = st.integers(0, 2**16).map(np.random.default_rng)


def draw_scanner(shape, dtype, weighting, n_coils, rng):
    """Return an operator, whose points reach beyond one period, and its dense twin."""
    points = rng.uniform(-1, 1, (5, 4, len(shape))) * shape
    maps = draw(rng, (n_coils, *shape), True) if n_coils else None
    space = twins.make_space(shape, dtype, weighting)
    matrix = twins.nonuniform_matrix(shape, points)
    if n_coils:
        matrix = np.vstack([matrix * coil.ravel() for coil in maps])
    return cs.NonuniformFourierTransform(space, points, maps), matrix


@given(
    shapes,
    st.sampled_from(twins.DTYPES),
    st.sampled_from(twins.WEIGHTINGS),
    st.integers(0, 2),
    generators,
)
def test_it_equals_its_dense_twin(shape, dtype, weighting, n_coils, rng):
    operator, matrix = draw_scanner(shape, dtype, weighting, n_coils, rng)
    single = dtype in ("float32", "complex64")
    x = draw(rng, shape, operator.domain.is_complex)
    expected = (matrix @ x.ravel()).reshape(*[n_coils][:n_coils], 5, 4)
    assert_close(operator(x), expected, 1e-4 if single else 1e-11)
    assert operator(x).dtype == ("complex64" if single else "complex128")
    assert cs.adjoint_error(operator, rng=rng) < (1e-5 if single else 1e-13)
    assert operator.norm() >= twins.true_norm(operator, matrix)


@given(shapes, st.sampled_from(twins.DTYPES), st.integers(0, 2), st.integers(0, 3), generators)
def test_the_normal_operator_equals_its_dense_twin(shape, dtype, n_coils, weight_axes, rng):
    operator, matrix = draw_scanner(shape, dtype, "cells", n_coils, rng)
    weights = rng.random(operator.range.shape[::-1][:weight_axes][::-1])
    x = draw(rng, shape, operator.domain.is_complex).astype(dtype)
    diagonal, before = np.broadcast_to(weights, operator.range.shape).ravel(), x.copy()
    expected = (matrix.conj().T @ (diagonal * (matrix @ x.ravel()))).reshape(shape)
    result = operator.normal(weights)(x)
    assert result.dtype == x.dtype and (x == before).all()
    tol = 2e-4 if dtype in ("float32", "complex64") else 1e-10
    assert_close(result, expected if operator.domain.is_complex else expected.real, tol)


@pytest.mark.parametrize(("shape", "axes"), [((15, 14), (0, 1)), ((9, 2, 8), (2, 0))])
def test_on_the_grid_it_is_the_cartesian_transform(shape, axes, rng):
    space, maps, x = odl.cn(shape), draw(rng, (3, *shape), True), draw(rng, shape, True)
    mask = rng.random([shape[axis] for axis in axes]) < 0.4
    cartesian = cs.MaskedFourierTransform(space, mask, maps, axes=axes)
    points = np.argwhere(mask) - np.array(mask.shape) // 2
    operator = cs.NonuniformFourierTransform(space, points, maps, axes=axes)
    assert_close(operator(x), cartesian(x), 1e-11)
    assert_close(operator.normal()(x), cartesian.adjoint(cartesian(x)), 1e-11)
    assert np.array_equal(operator.frequencies, cartesian.frequencies)


def test_a_long_axis_stays_accurate_in_single_precision(rng):
    x, points = draw(rng, 50_000), rng.uniform(-25_000, 25_000, (20, 1))
    operator = cs.NonuniformFourierTransform(odl.rn(x.shape, dtype="float32"), points)
    assert_close(operator(x), twins.nonuniform_matrix(x.shape, points) @ x, 1e-4)
    assert operator.apply(x.astype("float32")).dtype == "complex64"


def test_threads_may_share_an_operator(rng):
    operator = cs.NonuniformFourierTransform(odl.cn((48, 40)), rng.uniform(-20, 20, (3000, 2)))
    images = draw(rng, (16, 48, 40), True)

    def there_and_back(x):
        return operator.adjoint(operator(x)).asarray()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(there_and_back, images))
    assert np.array_equal(together, [there_and_back(x) for x in images])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((2, 50)), r"points must have shape \(\.\.\., ndim\).*\(2, 50\)"),
        ([1, 2], "points must have shape"),
        ([[1j, 2]], "points must be real"),
        ([[np.nan, 2]], "points must be finite"),
    ],
)
def test_bad_points(points, message):
    with pytest.raises(ValueError, match=message):
        cs.NonuniformFourierTransform(odl.cn((8, 8)), points)


def test_a_missing_finufft_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "finufft", None)
    with pytest.raises(ImportError, match=r"odl_circsense\[finufft\]"):
        cs.NonuniformFourierTransform(odl.cn((8, 8)), [[0, 0]])


def build_spokes(spoke_count, size):
    """Return golden-angle spokes of shape ``(spoke_count, 2 * size, 2)``."""
    spokes = np.outer(np.exp(1.9416j * np.arange(spoke_count)), np.arange(-size, size) / 2)
    return np.stack([spokes.real, spokes.imag], -1)


@given(st.integers(2, 4), st.sampled_from(twins.DTYPES), st.integers(0, 2), generators)
def test_each_frame_is_sampled_on_its_own_trajectory(frame_count, dtype, n_coils, rng):
    space = twins.make_space((frame_count, 5, 4), dtype)
    points = rng.uniform(-2, 2, (frame_count, 3, 6, 2))
    maps = draw(rng, (n_coils, 5, 4), True) if n_coils else None
    operator = cs.NonuniformFourierTransform(space, points, maps)
    matrix = np.vstack(
        [
            scipy.linalg.block_diag(*(twins.nonuniform_matrix((5, 4), p) * coil for p in points))
            for coil in (maps.reshape(n_coils, -1) if n_coils else [1])
        ]
    )
    assert (operator.frame_axes, operator.batch_axes) == ((0,), ())
    assert np.array_equal(operator.frames, np.indices(points.shape[:-1])[:1])
    x, tol = (
        draw(rng, space.shape, space.is_complex),
        2e-4 if "32" in dtype or dtype == "complex64" else 1e-10,
    )
    assert_close(operator(x), (matrix @ x.ravel()).reshape(operator.range.shape), tol)
    assert cs.adjoint_error(operator, rng=rng) < tol
    assert operator.norm() >= twins.true_norm(operator, matrix)
    weights = rng.random(operator.range.shape[rng.integers(3) :])
    diagonal = np.broadcast_to(weights, operator.range.shape).ravel()
    expected = (matrix.conj().T @ (diagonal * (matrix @ x.ravel()))).reshape(space.shape)
    assert_close(operator.normal(weights)(x), expected if space.is_complex else expected.real, tol)


def test_frames_on_the_grid_equal_a_mask_for_each_frame(rng):
    space, maps = odl.cn((2, 3, 6, 5)), draw(rng, (2, 3, 6, 5), True)
    masks = np.array([cs.random_mask((6, 5), 0.4, rng=rng) for _ in range(3)])
    cartesian = cs.MaskedFourierTransform(space, masks, maps, axes=(2, 3))
    points = np.array([np.argwhere(mask) - (3, 2) for mask in masks])
    operator = cs.NonuniformFourierTransform(space, points, maps, frame_axes=1)
    x = draw(rng, space.shape, True)
    assert_close(operator(x).asarray().reshape(2, 2, -1), cartesian(x), 1e-11)
    assert (operator.frame_axes, operator.batch_axes) == (cartesian.frame_axes, (0,))
    for name in "frames", "frequencies":
        assert np.array_equal(np.ravel(getattr(operator, name)), np.ravel(getattr(cartesian, name)))


@pytest.mark.parametrize(
    ("shape", "points_shape", "expected"),
    [
        ((6, 4, 4), (5, 8, 2), ()),
        ((6, 4, 4), (6, 2), ()),
        ((6, 4, 4), (6, 6, 8, 2), (0,)),
        ((6, 3, 4, 4), (6, 5, 8, 2), (0,)),
        ((6, 3, 4, 4), (6, 3, 5, 8, 2), (0, 1)),
        ((6, 4, 4), (6, 8, 2), None),
        ((6, 6, 4, 4), (6, 5, 8, 2), None),
        ((6, 4, 4, 4), (6, 5, 8, 3), None),
    ],
)
def test_frame_axes_follow_from_unambiguous_shapes(shape, points_shape, expected, rng):
    space, points = odl.cn(shape), rng.uniform(-2, 2, points_shape)
    if expected is None:
        with pytest.raises(ValueError, match=r"frame_axes=\(0,\).*each frame.*frame_axes=\(\)"):
            cs.NonuniformFourierTransform(space, points)
    else:
        assert cs.NonuniformFourierTransform(space, points).frame_axes == expected


@pytest.mark.parametrize(
    ("frame_axes", "message"), [(1, "exclude the transformed"), (0, r"start with.*\(3,\)")]
)
def test_bad_frame_axes(frame_axes, message):
    with pytest.raises(ValueError, match=message):
        cs.NonuniformFourierTransform(odl.cn((3, 4, 4)), np.ones((4, 2)), frame_axes=frame_axes)


def test_files_keep_frames_and_earlier_files_share_their_trajectory(tmp_path, rng):
    path, x = tmp_path / "scanner.npz", draw(rng, (3, 16, 16), True)
    points = rng.uniform(-0.5, 0.5, (3, 4, 8, 2))
    cs.save(path, cs.NonuniformFourierTransform(odl.cn(x.shape), points, unit="cycles/fov"))
    all_pairs = x.reshape(3, -1) @ twins.nonuniform_matrix((16, 16), points).T
    all_pairs = all_pairs.reshape(3, 3, 4, 8)
    assert_close(cs.load(path)(x), all_pairs[range(3), range(3)], 1e-11)
    members = dict(np.load(path))
    header = json.loads(str(members.pop("header")))
    del header["options"]["frame_axes"]
    np.savez(path, header=json.dumps(header), **members)
    assert_close(cs.load(path)(x), all_pairs, 1e-11)


@pytest.mark.slow
def test_frames_fill_each_others_gaps():
    frames = np.array([twins.photograph(24) * (1 + 0.02 * t) for t in range(6)])
    space, spokes = odl.rn(frames.shape), build_spokes(24, 24)
    scores = []
    for points in spokes.reshape(6, 4, 48, 2), spokes[:4]:
        scanner = cs.NonuniformFourierTransform(space, points)
        result = cs.reconstruct(scanner, scanner(frames), prior="tv", maxiter=20)
        scores.append(twins.psnr(result.x, frames))
    assert scores[0] > scores[1] + 2


@pytest.mark.parametrize(
    ("factor", "unit", "message"),
    [
        (1 / 48, "cycles/pixel", 'cycles per pixel, pass unit="cycles/pixel"'),
        (2 * np.pi / 48, "radians/pixel", r"radians per pixel.*n / \(2 pi\)"),
        (1 / 0.24, None, "1/m, multiply them by the field of view"),
    ],
)
def test_other_units_are_refused_or_converted(factor, unit, message):
    space, points = odl.cn((48, 48)), build_spokes(10, 48)
    with pytest.raises(ValueError, match=f"points must be in cycles per field of view.*{message}"):
        cs.NonuniformFourierTransform(space, points * factor)
    operator = cs.NonuniformFourierTransform(space, points * factor, unit=unit or "cycles/fov")
    assert_close(operator.points, points if unit else points * factor)


@pytest.mark.parametrize(
    "points", [np.zeros((9, 2)), np.argwhere(np.ones((7, 7))) - 3, build_spokes(40, 8)]
)
def test_low_resolution_trajectories_are_accepted(points):
    assert_close(cs.NonuniformFourierTransform(odl.cn((128, 128)), points).points, points)


@pytest.mark.parametrize(
    ("shape", "dtype", "tol"),
    [((64, 64), "float32", 2e-4), ((16,) * 3, "float32", 7e-4), ((16,) * 3, "float64", 5e-12)],
)
def test_the_stated_accuracy_holds_for_a_corner_pixel(shape, dtype, tol, rng):
    points, x = rng.uniform(-0.5, 0.5, (300, len(shape))) * shape, np.zeros(shape)
    x.flat[0] = 1
    operator = cs.NonuniformFourierTransform(odl.rn(shape, dtype=dtype), points)
    assert_close(operator(x), twins.nonuniform_matrix(shape, points)[:, 0], tol)
