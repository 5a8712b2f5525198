"""Toeplitz operators with a kernel of any length, against SciPy's convolution."""

import numpy as np
import odl
import pytest
import scipy.signal
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.operators import convolution


@pytest.mark.parametrize("dense_entries", [0, 2**15], ids=["fft", "dense"])
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 11)), min_size=1, max_size=2),
    st.sampled_from(twins.DTYPES),
    st.sampled_from([None, "full"]),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_equals_the_scipy_convolution(dense_entries, sizes, dtype, mode, masked, seed):
    rng = np.random.default_rng(seed)
    shape, kernel_shape = zip(*sizes, strict=True)
    kernel = draw(rng, kernel_shape, seed % 2)
    region = tuple(slice(n - 1, p) if p > n and not mode else slice(None) for n, p in sizes)
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    columns = np.array([scipy.signal.convolve(kernel, unit)[region] for unit in units])
    mask = cs.random_mask(columns.shape[1:], 0.7 if masked else 1, rng=rng)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_DENSE_ENTRIES", dense_entries)
        operator = cs.ToeplitzOperator(
            twins.make_space(shape, dtype), kernel, mask if masked else None, mode=mode
        )
    assert operator.output_extent == mask.shape
    twins.assert_equals_matrix(operator, columns[:, mask].T, rng)


@pytest.mark.parametrize(("tap_count", "mode"), [(5, "full"), (40, "full"), (40, "valid")])
def test_batches_masks_and_files(tap_count, mode, tmp_path, rng):
    pilot, channels = draw(rng, tap_count, True), draw(rng, (12, 3), True)
    received = np.array([np.convolve(pilot, channel, mode) for channel in channels.T]).T
    mask = rng.random(received.shape) < 0.7
    operator = cs.ToeplitzOperator(odl.cn(channels.shape), pilot, mask, axes=0, mode=mode)
    cs.save(tmp_path / "pilot.npz", operator)
    assert_close(cs.load(tmp_path / "pilot.npz")(channels), received[mask])
    for index, item, indices in operator.items(1):
        assert_close(item(channels[index]), received[mask][indices])
    normalized = cs.ToeplitzOperator(
        operator.domain, pilot, mask, normalize=True, axes=0, mode=mode
    )
    units = np.eye(channels.size).reshape(-1, *channels.shape)
    assert_close([normalized(unit).norm() for unit in units], np.ones(channels.size))


def test_a_sparse_channel_is_recovered_from_part_of_a_burst(rng):
    pilot, channel = rng.choice([-1.0, 1.0], 64), np.zeros(256)
    channel[rng.choice(256, 8, replace=False)] = draw(rng, 8)
    mask = cs.random_mask(319, 0.5, rng=rng)
    operator = cs.ToeplitzOperator(odl.rn(256), pilot, mask)
    assert_close(cs.solve_l1(operator, np.convolve(pilot, channel)[mask]).x, channel, 1e-6)


def test_data_of_another_mode_name_the_convention():
    with pytest.raises(ValueError, match=r'shape \(7,\), got \(13,\).*mode="full"'):
        cs.solve_l1(cs.ToeplitzOperator(odl.rn(4), np.ones(10)), np.ones(13))
