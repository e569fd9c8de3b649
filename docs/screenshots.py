"""Makes the pictures in docs/images from the demo's models. It needs Chromium and the test extra."""

import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent


def main() -> None:
    sys.path.insert(0, str(DOCS.parent))
    from tests.servers import Service
    from tests.service.dashboard.browsing import chromium, log_in

    with tempfile.TemporaryDirectory() as folder, Service(folder, "--demo") as service, chromium() as browser:
        (failed,) = service.get("/audits", verdict="fail")["items"]
        page = browser.new_page(base_url=service.url, viewport={"width": 1120, "height": 756})
        log_in(page)
        page.goto(failed["url"])
        page.screenshot(path=DOCS / "images" / "audit.png")
        page.locator(".finding").get_by_role("link", name="Node").click()
        page.locator(".panel .verdict").wait_for()
        page.screenshot(path=DOCS / "images" / "graph.png")


if __name__ == "__main__":
    main()
