import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from audit.statistics import patterns
from audit.statistics.figures import BINS, SAMPLE
from audit.statistics.scanner import Scanner
from parsers import reading
from parsers.dtypes import DTYPES
from parsers.model import Encoding, Tensor
from parsers.reading import Reader, read_values
from parsers.upload import Extent
from tests.audit.models import tensor

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
REAL = [name for name, info in DTYPES.items() if info.kind in ("float", "int")]


def measure(described):
    with Reader() as reader:
        return Scanner(reader).measure_all([described])[described]


def assert_agrees(figures, values):
    with np.errstate(all="ignore"):
        wide = np.asarray(values).astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)]
    assert (figures.nan, figures.inf) == (np.isnan(wide).sum(), np.isinf(wide).sum())
    assert figures.zeros == (wide == 0).sum()
    if not finite.size:
        assert (figures.min, figures.max, figures.mean, figures.std, figures.histogram) == (None,) * 5
        return
    assert (figures.min, figures.max) == (finite.min(), finite.max())
    # A power of two keeps the reference itself from overflowing, and changes no digit.
    unit = math.ldexp(1, math.frexp(np.abs(finite).max())[1] - 1)
    assert figures.mean / unit == pytest.approx((finite / unit).mean(), rel=1e-12, abs=1e-14 + 5e-324 / unit)
    assert figures.std / unit == pytest.approx((finite / unit).std(), rel=1e-9, abs=1e-15 + 5e-324 / unit)
    assert figures.histogram["sampled"] or sum(figures.histogram["counts"]) == finite.size


@pytest.mark.parametrize("count", [0, 1, 7, 1000, 600_001])
@pytest.mark.parametrize("dtype", REAL)
def test_random_bits_of_every_type_agree_with_float64_numpy(dtype, count):
    bits = DTYPES[dtype].bits
    raw = np.random.default_rng(count).integers(0, 256, (count * bits + 7) // 8, np.uint8)
    stored = raw
    if bits < 8:
        fields = np.unpackbits(raw, bitorder="little")[: count * bits].reshape(count, bits)
        stored = (fields << np.arange(bits)).sum(axis=1).astype(np.uint8)
    values = stored.view(getattr(ml_dtypes, dtype, None) or dtype)
    assert_agrees(measure(Tensor("t", dtype, (count,), raw.size, raw.tobytes())), values)


@seeded
@given(arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i8", "u8", "?"]), arrays.array_shapes(min_dims=0)))
def test_limits_nan_and_infinity_agree_with_float64_numpy(values):
    assert_agrees(measure(tensor("t", values)), values)


@seeded
@given(
    arrays.arrays(
        st.sampled_from(["f4", "f8", "i8"]), arrays.array_shapes(min_dims=2, max_dims=2, max_side=40)
    )
)
def test_small_tensors_measured_together_have_the_figures_that_each_has_alone(rows):
    tensors = [tensor(f"t{index}", row) for index, row in enumerate(rows)]
    with Reader() as reader:
        scanner = Scanner(reader)
        assert scanner.measure_all(tensors) == {each: scanner.measure(each) for each in tensors}


def test_many_small_tensors_in_a_file_keep_their_own_figures(tmp_path):
    rows = np.random.default_rng(5).normal(size=(700, 60)).astype(np.float16)
    rows[3], rows[400, 7] = 0, np.nan
    rows.tofile(tmp_path / "rows")
    tensors = [
        Tensor(f"t{n}", "float16", (60,), 120, (Extent(tmp_path / "rows", 120 * n, 120),)) for n in range(700)
    ]
    with Reader() as reader:
        figures = Scanner(reader).measure_all(tensors)
    for each, row in zip(tensors, rows, strict=True):
        assert_agrees(figures[each], row)


@pytest.mark.parametrize("has_ihist", sorted({False, patterns.HAS_IHIST}))
@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16"])
def test_a_large_narrow_tensor_has_an_exact_histogram(monkeypatch, dtype, has_ihist):
    monkeypatch.setattr(patterns, "HAS_IHIST", has_ihist)
    values = np.random.default_rng(6).normal(3, 40, 1_000_001).clip(-128, 127).astype(dtype)
    figures = measure(Tensor("t", dtype, values.shape, values.nbytes, values.tobytes()))
    expected = np.histogram(values.astype(float), BINS)[0].tolist()
    assert figures.histogram == {"counts": expected, "sampled": False}
    assert_agrees(figures, values)


@pytest.mark.parametrize(
    ("dtype", "centre", "spread"), [("f4", 1e6, 0.2), ("f8", 1e9, 1e-4), ("i8", 2**40, 3)]
)
def test_a_large_mean_with_a_tiny_spread_keeps_its_deviation(dtype, centre, spread):
    values = np.random.default_rng(0).normal(centre, spread, 400_000).astype(dtype)
    expected = (values.astype(np.float64) - centre).std()
    assert measure(tensor("t", values)).std == pytest.approx(expected, rel=1e-6)


def test_the_extremes_of_float64_do_not_overflow():
    top = np.finfo(np.float64).max
    figures = measure(tensor("t", np.array([top, top, top, -top] * 40_000)))
    assert figures.mean == pytest.approx(float(Fraction(top) / 2))
    assert figures.std == pytest.approx(top * math.sqrt(0.75))


@seeded
@given(
    shape=arrays.array_shapes(max_dims=4, max_side=6),
    dtype=st.sampled_from(["f2", "f4", "i8", "u1"]),
    big_endian=st.booleans(),
    window=st.sampled_from([64, 2**24]),
    data=st.data(),
)
def test_strided_views_agree_with_numpy(shape, dtype, big_endian, window, data):
    strides = tuple(data.draw(st.integers(0, 40)) for _ in shape)
    storage = np.random.default_rng(1).uniform(0, 200, reading.span(shape, strides)).astype(dtype)
    view = np.lib.stride_tricks.as_strided(storage, shape, [step * storage.itemsize for step in strides])
    raw = (storage.byteswap() if big_endian else storage).tobytes()
    described = Tensor(
        "t", storage.dtype.name, shape, view.nbytes, raw, strides=strides, big_endian=big_endian
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_VIEW_BYTES", window)
        assert_agrees(measure(described), view)
        assert read_values(described, 50).tolist() == view.ravel()[:50].tolist()


def test_a_tensor_may_span_files_in_mid_element(tmp_path):
    values = np.random.default_rng(2).normal(size=200_000).astype(np.float32)
    raw, extents = values.tobytes(), []
    for number, (start, end) in enumerate([(0, 5), (5, 400_003), (400_003, len(raw))]):
        (tmp_path / str(number)).write_bytes(b"pad" + raw[start:end])
        extents.append(Extent(tmp_path / str(number), 3, end - start))
    figures = measure(Tensor("t", "float32", values.shape, len(raw), tuple(extents)))
    assert_agrees(figures, values)
    assert figures.fingerprint == measure(tensor("other", values)).fingerprint


@pytest.mark.parametrize("count", [10, 5000])
def test_figures_are_of_decoded_values(count):
    stored = np.random.default_rng(3).integers(0, 256, count, np.uint8)
    table = np.linspace(-3, 9, 256, dtype=np.float32)
    assert_agrees(
        measure(tensor("t", stored, encoding=Encoding("table", lambda q, _: table[q]))), table[stored]
    )


def test_a_positional_encoding_is_told_where_each_block_starts():
    stored = np.ones(1_000_000, np.int8)
    encoding = Encoding("ramp", lambda q, start: q * np.arange(start, start + q.size), positional=True)
    assert_agrees(measure(tensor("t", stored, encoding=encoding)), np.arange(stored.size))


def test_a_small_tensor_has_an_exact_histogram_and_a_large_one_a_labelled_sample():
    values = np.random.default_rng(4).normal(size=40 * SAMPLE).astype(np.float32)
    small = measure(tensor("t", values[:SAMPLE])).histogram
    assert small == {
        "counts": np.histogram(values[:SAMPLE].astype(float), BINS)[0].tolist(),
        "sampled": False,
    }
    large = measure(tensor("t", values)).histogram
    shares = np.array(large["counts"]) / sum(large["counts"])
    assert large["sampled"]
    assert shares == pytest.approx(np.histogram(values, BINS)[0] / values.size, abs=0.01)


def test_the_fingerprint_follows_values_and_type_but_not_name_or_shape():
    values = np.arange(12, dtype=np.float32)
    original = measure(tensor("a", values)).fingerprint
    assert measure(tensor("b", values.reshape(3, 4))).fingerprint == original
    assert measure(tensor("a", values[::-1])).fingerprint != original
    assert measure(tensor("a", values.view(np.int32))).fingerprint != original


def test_complex_values_have_counts_and_no_order():
    figures = measure(tensor("t", np.array([0, 1j, complex("nan"), complex("inf")], np.complex64)))
    assert (figures.zeros, figures.nan, figures.inf, figures.min) == (1, 1, 1, None)
