"""Normal forms and structures, against dense matrices."""

import numpy as np
import odl
import pytest
import scipy.ndimage
from odl.applications import tomo
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.operators.algebra import Chain, Identity, Stack
from odl_circsense.operators.foreign import as_matrix, dense_matrix
from odl_circsense.selection.validation_split import hold_out_blocks
from odl_circsense.structure.grid import GridMapping, ReconstructionGrid
from odl_circsense.structure.normal_form import compute_normal_form
from odl_circsense.structure.registry import build_structure

RNG = np.random.default_rng(0)
SPACE = odl.rn((12, 10))
PSF, MASK = RNG.random((5, 4)), RNG.random(SPACE.shape) < 0.5
FACTORS = SPACE.element(RNG.random(SPACE.shape) + 0.5)


def build_blur(mask=None):
    return cs.CirculantOperator.from_psf(SPACE, PSF, mask)


def build_full_structure(operator):
    base_operator, rows, _ = compute_normal_form(as_matrix("forward", operator))
    return build_structure(base_operator, np.sort(rows))


def get_validation_mask(structure):
    split = hold_out_blocks(structure.get_block_coordinates(), structure.high_leverage_mask)
    return ~split.training_mask


def change_grid(structure, grid):
    mapping = GridMapping(structure.get_padding(grid), grid.oversampling_factor)
    return structure.build_on_grid(grid), mapping


EXPRESSIONS = {
    "scalars": (0.5 * (build_blur() * 3.0), cs.CirculantOperator),
    "identities": (
        odl.IdentityOperator(build_blur().range) * build_blur() * odl.ScalingOperator(SPACE, -2.0),
        cs.CirculantOperator,
    ),
    "mask": (build_blur(MASK), cs.CirculantOperator),
    "sampling": (
        odl.SamplingOperator(SPACE, np.nonzero(MASK)) * build_blur(),
        cs.CirculantOperator,
    ),
    "flattening": (odl.FlatteningOperator(SPACE) * (FACTORS * build_blur()), cs.CirculantOperator),
    "halves": (
        odl.BroadcastOperator(build_blur(MASK), 2 * build_blur(~MASK)),
        cs.CirculantOperator,
    ),
    "pixels": (odl.SamplingOperator(SPACE, [[3, 1], [2, 9]]) * FACTORS, Identity),
    "products": (odl.MultiplyOperator(FACTORS) * odl.MultiplyOperator(FACTORS), Identity),
    "twice": (odl.BroadcastOperator(build_blur(MASK), build_blur()), Stack),
    "repeats": (odl.SamplingOperator(SPACE, [[3, 3], [2, 2]]) * build_blur(), Chain),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_normal_form_is_the_same_matrix(name, rng):
    expression, kind = EXPRESSIONS[name]
    operator, image = as_matrix("forward", expression), draw(rng, SPACE.shape)
    base_operator, rows, factors = compute_normal_form(operator)
    expected = operator.target.unwrap(expression(SPACE.element(image))).ravel()
    assert_close(factors * base_operator.apply(image).ravel()[rows], expected, 1e-12)
    assert isinstance(base_operator, kind) and len(set(rows)) == len(rows)


STRUCTURES = {
    "circulant": lambda: build_blur(MASK),
    "toeplitz": lambda: cs.ToeplitzOperator(SPACE, np.pad(PSF, ((9, 9), (7, 8)))),
    "camera": lambda: cs.ConvolutionOperator(SPACE, PSF, binning=2),
    "coils": lambda: cs.MaskedFourierTransform(
        odl.cn(SPACE.shape), MASK, draw(np.random.default_rng(1), (3, 12, 10), True)
    ),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_spectral_products_and_gains(name, rng):
    structure = build_full_structure(STRUCTURES[name]())
    matrix = dense_matrix(structure.apply, structure.operator.source)
    image = draw(rng, SPACE.shape, structure.is_complex)
    data = draw(rng, (len(matrix),), structure.has_complex_data)
    spectrum = structure.basis.transform_image(image)
    assert np.linalg.norm(spectrum) == pytest.approx(np.linalg.norm(image))
    assert_close(structure.apply_to_spectrum(spectrum), matrix @ image.ravel(), 1e-5)
    back = structure.basis.invert_spectrum(structure.transpose_to_spectrum(data))
    assert_close(back.ravel(), matrix.conj().T @ data, 1e-5)
    waves = np.fft.ifft2(np.eye(SPACE.size).reshape(-1, *SPACE.shape), norm="ortho")
    gains = (np.abs(waves.reshape(SPACE.size, -1) @ matrix.T) ** 2).sum(1).reshape(SPACE.shape)
    ratios = structure.gram_spectrum / gains[:, : structure.gram_spectrum.shape[1]]
    assert 0.5 < np.median(ratios) < 2 and ratios[0, 0] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("psf", [PSF, RNG.random((31, 3))], ids=["small", "longer than the image"])
def test_a_blur_with_padding_does_not_wrap_around(psf, rng):
    periodic = build_full_structure(cs.CirculantOperator.from_psf(SPACE, psf, MASK))
    padded, mapping = change_grid(periodic, ReconstructionGrid("extended"))
    image = draw(rng, padded.shape)
    blurred = mapping.reduce_image(scipy.ndimage.convolve(image, psf, mode="constant"))
    assert_close(padded.apply(image) * padded.scale, blurred[MASK], 1e-10)


@pytest.mark.parametrize("psf_shape", [(5, 4), (30, 3), (4, 7, 3), (1, 2)])
@pytest.mark.parametrize("sensor", [(12, 18), (18, 12), (6, 18)])
@pytest.mark.parametrize("binning", [1, 2, (3, 2)])
def test_a_camera_with_zero_padding_gives_the_same_data(psf_shape, sensor, binning, rng):
    space, psf = odl.rn((12, 15, 3)), rng.random(psf_shape) + 0.1
    camera = cs.ConvolutionOperator(space, psf, sensor_shape=sensor, binning=binning)
    own, image = build_full_structure(camera), draw(rng, space.shape)
    padded, mapping = change_grid(own, ReconstructionGrid("extended"))
    seen = padded.apply(mapping.expand_image(image, 0)) * padded.scale
    assert_close(seen, camera(image).asarray().ravel(), 1e-10)


@pytest.mark.parametrize("views", [11, 16, 30])
def test_whole_views_are_held_out(views):
    space = odl.uniform_discr([-1, -1], [1, 1], (24, 24))
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, views), impl="skimage")
    validation_mask = get_validation_mask(build_full_structure(ray)).reshape(ray.range.shape)
    assert set(validation_mask.mean(axis=1)) == {0, 1} and 2 <= validation_mask[:, 0].sum() <= 4


@pytest.mark.parametrize("grid", [ReconstructionGrid("extended"), ReconstructionGrid("zero", 2)])
def test_another_grid_sees_the_same(grid):
    space = odl.uniform_discr([-1, -1], [1, 1], (33, 33), dtype="float32")
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 30), impl="skimage")
    own, image = (
        build_full_structure(ray),
        scipy.ndimage.gaussian_filter(np.pad(np.ones((6, 9)), (9, 18))[:, :33], 3),
    )
    other, mapping = change_grid(own, grid)
    assert other.shape != own.shape
    assert_close(
        other.apply(mapping.expand_image(image, 0)) * other.scale,
        ray(image).asarray().ravel(),
        0.05,
    )


def test_all_coils_are_held_out_together_but_never_the_centre():
    maps = np.ones((3, 32, 32)) * np.array([1, 1j, 0.5])[:, None, None]
    scanner = cs.MaskedFourierTransform(odl.cn((32, 32)), np.ones((32, 32), bool), maps)
    structure = build_full_structure(scanner)
    validation_mask = get_validation_mask(structure).reshape(3, 32, 32)
    assert (
        np.mean(validation_mask[0] != validation_mask[1]) < 0.01
        and not validation_mask[:, 16, 16].any()
    )
    assert validation_mask.mean() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_array_equal(structure.channel_labels, np.repeat([0, 1, 2], 1024))


@pytest.mark.parametrize("surrounds", [True, False])
def test_only_unseen_pixels_around_an_object_count_as_outside(surrounds, rng):
    disc = np.hypot(*np.indices((40, 40)) - 20) < 15
    seen = (disc | (not surrounds)) & (rng.random(disc.shape) < (0.9 if surrounds else 0.3))
    structure = build_structure(Identity(odl.rn(seen.shape)), np.flatnonzero(seen))
    if surrounds:
        assert structure.exterior_mask[~disc].all() and structure.exterior_mask[disc].mean() < 0.03
    else:
        assert structure.exterior_mask is None


def test_a_back_end_of_the_callers_own_gets_no_other_grid():
    space = odl.uniform_discr([-1, -1], [1, 1], (16, 16))
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 12), impl="skimage")

    class Own:
        def __init__(self, geometry, vol_space, proj_space):
            pass

        def call_forward(self, x, out=None):
            return ray(x, out)

        def call_backward(self, y, out=None):
            return ray.adjoint(y, out)

    custom = build_full_structure(tomo.RayTransform(space, ray.geometry, impl=Own))
    assert (
        build_full_structure(ray).refinements and "extended" in build_full_structure(ray).boundaries
    )
    assert not custom.refinements and custom.boundaries == ("zero",)


@pytest.mark.parametrize(("first", "span"), [(0, 180), (10, 360), (0, 90), (35, 70), (100, 110)])
def test_a_limited_angle_shows_in_the_anisotropy_tensor(first, span):
    angles = odl.uniform_partition(*np.radians([first, first + span]), 50)
    geometry = tomo.Parallel2dGeometry(angles, odl.uniform_partition(-1.42, 1.42, 91))
    space = odl.uniform_discr([-1, -1], [1, 1], (64, 64))
    metric = build_full_structure(
        tomo.RayTransform(space, geometry, impl="skimage")
    ).anisotropy_tensor
    if span >= 180:
        assert metric is None
    else:  # a view measures the frequencies along its detector
        along = geometry.det_axis(geometry.angles)
        np.testing.assert_allclose(metric, 2 * along.T @ along / 50, atol=0.12)


def test_boundary_pixels_are_those_adjacent_to_padding():
    image = np.arange(12).reshape(3, 4)
    assert sorted(GridMapping(((0, 0), (2, 0))).get_boundary_pixels(image)) == [0, 4, 8]
    assert set(GridMapping(((1, 1), (1, 1))).get_boundary_pixels(image)) == set(range(12)) - {5, 6}
