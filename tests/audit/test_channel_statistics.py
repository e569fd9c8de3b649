"""Figures from the integers and their channels' scales, against those of every decoded value."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.statistics.scanner import Scanner
from parsers.pytorch.quantization import affine
from parsers.quantisation import Quantised, blocks_along
from parsers.reading import Reader
from tests.audit.models import tensor

SHAPES = [((300, 2048), 0), ((90, 3, 3, 32), 0), ((5, 40, 1500), 1), ((20, 1031), 0), ((9, 2000), 1)]


def measure(described):
    with Reader() as reader:
        return Scanner(reader).measure(described)


def scaled_apart(integers, scales, zeros, axis):
    blocks = blocks_along(integers.shape, scales.size, axis)
    parts = tensor("w", integers), tensor("s", scales.astype(np.float32)), tensor("z", zeros)
    return Quantised(*parts, "layer", blocks).dequantised()


def as_torch_does(integers, scales, zeros, axis):
    encoding = affine(tensor("s", scales), tensor("z", zeros), integers.shape, axis)
    return tensor("w", integers, encoding=encoding)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    layout=st.sampled_from(SHAPES),
    dtype=st.sampled_from(["int8", "uint8"]),
    described=st.sampled_from([scaled_apart, as_torch_does]),
    spread=st.sampled_from([0, 1, 256]),
    odd_scale=st.sampled_from([0.01, 0.01, -3, 900, 0, 1e-44, 1e38, np.inf, np.nan]),
    odd_zero=st.sampled_from([0, 0, 100, 300]),
    seed=st.integers(0, 9),
)
def test_the_figures_are_those_of_the_decoded_values(
    layout, dtype, described, spread, odd_scale, odd_zero, seed
):
    (shape, axis), rng = layout, np.random.default_rng(seed)
    integers = (np.iinfo(dtype).min + rng.integers(0, spread + 1, shape)).astype(dtype)
    scales, zeros = rng.uniform(1e-4, 1e-2, shape[axis]), np.zeros(shape[axis], np.int64)
    scales[-1], zeros[1] = odd_scale, odd_zero
    stored = described(integers, scales, zeros, axis)
    assert stored.encoding.channels
    found, expected = (
        measure(stored),
        measure(replace(stored, encoding=replace(stored.encoding, channels=None))),
    )
    assert replace(found, mean=0, std=0) == replace(expected, mean=0, std=0)
    rounding = 2**-23 * max(-expected.min, expected.max)
    assert (found.mean, found.std) == pytest.approx((expected.mean, expected.std), abs=rounding, rel=0)


@pytest.mark.parametrize("described", [scaled_apart, as_torch_does])
def test_an_ordinary_kernel_is_measured_without_decoding(described):
    integers = np.random.default_rng(0).integers(-127, 128, (64, 3, 3, 64)).astype(np.int8)
    stored = described(integers, np.linspace(0.5, 1, 64), np.zeros(64, np.int64), 0)
    figures = measure(replace(stored, encoding=replace(stored.encoding, decode=None)))
    assert figures.std == pytest.approx((integers.T * np.linspace(0.5, 1, 64)).std())
