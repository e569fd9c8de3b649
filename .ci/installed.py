"""What .ci/installs asks of an installed Weighbridge. It is also the user's script that mypy checks."""

import sys
import tempfile
import urllib.request
from importlib import metadata
from typing import assert_type
from urllib.parse import urljoin

import weighbridge


def names(distribution: str) -> None:
    tops = {file.parts[0] for file in metadata.files(distribution) or ()}
    # `..` leads to the command, and a .pth file to the checkout of an editable install.
    importable = {top for top in tops if top != ".." and not top.endswith((".dist-info", ".pth"))}
    is_editable = any(top.endswith(".pth") for top in tops)
    assert importable == (set() if is_editable else {"weighbridge"}), tops


def api() -> None:
    result = weighbridge.check("v2", baseline="v1")
    result.raise_for_verdict()
    assert assert_type(result.reports[0].tensors[0].shape, tuple[int, ...])
    assert weighbridge.diff("v1", "v2").counts["changed"] == 2
    assert [runs.runtime for runs in result.reports[0].runs_on or ()] == ["onnxruntime"]
    assert not {"audit", "cli", "google", "numpy", "onnx", "store"} & set(sys.modules)


def server(login_link: str) -> None:
    result = weighbridge.upload("v2", model="signs")
    result.raise_for_verdict()
    with tempfile.TemporaryDirectory() as folder:
        assert weighbridge.pull("signs@latest", folder).audit_id == result.audit_id
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    )
    browser.open(login_link)
    drawing = browser.open(urljoin(login_link, f"audits/{result.audit_id}/graph/drawing")).read().decode()
    # Where the layout's child process fails, the page has a plain layout and a status line.
    assert "<svg" in drawing and '<p role="status">' not in drawing, drawing
    assert browser.open(urljoin(login_link, "static/js/api.js")).read()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
