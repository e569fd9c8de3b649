import pytest

from service.dashboard.charts import histograms, sparkline, trend
from service.dashboard.wording import growth, prose, share


def tensor(low, high, *counts):
    return {"min": low, "max": high, "histogram": {"counts": counts} if counts else None}


def test_overlaid_histograms_share_their_axes_and_have_equal_areas():
    wide, narrow, unread = histograms([tensor(0, 4, 1, 1), tensor(2, 4, 50, 50), tensor(None, None)])
    assert wide == "M0.0,100V50H50.0V50H100.0V100"
    assert narrow == "M50.0,100V0H75.0V0H100.0V100"
    assert unread == ""


def test_the_widest_range_and_a_single_value_can_be_drawn():
    assert histograms([tensor(-1.7e308, 1.7e308, 1, 0)]) == ["M0.0,100V0H50.0V100H100.0V100"]
    assert histograms([tensor(3, 3, 9)]) == ["M48.5,100V0H51.5V100"]


def test_a_trend_starts_at_zero_and_leaves_out_what_is_unknown():
    assert trend([10, None, 5, 0]) == [(12.5, 0), None, (62.5, 50), (87.5, 100)]


def test_a_sparkline_shows_a_halving_but_not_a_few_bytes():
    assert sparkline([1000, 500]) == [(0, 0), (100, 100)]
    assert [y for _, y in sparkline([10**6, 10**6 + 8])] == [50, 50]


@pytest.mark.parametrize(("part", "text"), [(0, "0%"), (1, "<0.1%"), (99_999, "99.9%"), (100_000, "100%")])
def test_a_share_is_never_rounded_to_all_or_none(part, text):
    assert share(part, 100_000) == text


def test_growth_needs_something_to_grow_from():
    assert [growth(150, 100), growth(300, 100), growth(5, 0), growth(None, 5)] == ["+50.0%", "+200%", "", ""]


def test_backticks_are_the_only_markup_in_prose():
    assert prose("Run `<b>` <i>") == "Run <code>&lt;b&gt;</code> &lt;i&gt;"
