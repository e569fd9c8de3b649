"""The names of a node and its operator stay inside its box in the graph."""

import pytest
from playwright.sync_api import expect

from tests.parsers.tflite.builders import dense, normal
from tests.parsers.torch_export.builders import SAMPLES
from tests.service.dashboard.browsing import logged_in_client
from tests.service.dashboard.models import calling

_OVERFLOWING = """texts => texts.filter((text) => {
  const own = text.getBoundingClientRect();
  const frame = text.parentElement.querySelector(".frame").getBoundingClientRect();
  return own.left < frame.left || own.right > frame.right;
}).map((text) => text.textContent)"""


def fused():
    net = dense(normal(2, 3))
    net.operators[0][4] = {0: 1}
    return {"model.tflite": net.written()}


@pytest.mark.parametrize("files", [fused, lambda: calling("WM" * 20)], ids=["operator", "names"])
def test_a_name_that_is_too_wide_is_narrowed_to_fit_its_box(page, site, files):
    page.goto(site.audit(files())["url"] + "/graph")
    expect(page.locator(".box.node .title[textLength]")).to_be_visible()
    assert page.locator(".box text").evaluate_all(_OVERFLOWING) == []
    assert page.locator(".box.port text", has_text="input, float32").get_attribute("textLength") is None


def test_a_torch_operator_is_shown_without_what_all_of_them_share(service):
    audit = service.audit({"cnn.pt2": (SAMPLES / "cnn.pt2").read_bytes()})
    page = logged_in_client(service).get(f"{audit['url']}/graph/drawing").text
    assert ">aten.batch_norm</text>" in page
    assert "<title>torch.ops.aten.batch_norm.default," in page
