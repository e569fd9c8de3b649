"""A store that a release filled, opened by today's code. `.ci/releases FOLDER` installs the releases."""

import os
from pathlib import Path

import pytest

from audit.signatures.keys import new_private_pem
from tests import servers
from tests.programs import lacking
from tests.upgrade.filling import fill

RELEASES = (Path(__file__).parent / "releases.txt").read_text().split()


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    """The `weighbridge` command of a release."""
    command = Path(os.environ.get("WEIGHBRIDGE_TEST_RELEASES", ""), request.param, "bin/weighbridge")
    if not command.exists():
        lacking(f"WEIGHBRIDGE_TEST_RELEASES names no folder in which .ci/releases installed {request.param}")
    return command


def _start(service):
    """As docs/operations.md says to upgrade."""
    if isinstance(service, servers.Cluster):
        done = service.run("migrate")
        assert done.returncode == 0, done.stderr
        service.settings["signing_key"] = new_private_pem().decode()
        service.start_worker()
    return service.start_web()


@pytest.fixture(scope="module")
def upgraded(release, new_service, tmp_path_factory):
    """Today's service, and what the release stored in its database and blob folder."""
    service = new_service(tmp_path_factory.mktemp("upgrade"))
    with servers.Receiver() as receiver:
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(servers, "COMMAND", [str(release)])
                stored = fill(_start(service), receiver)
                service.stop()
            service.started.clear()
            yield _start(service), stored
        finally:
            for process in service.started:
                process.stop()
    assert "Traceback" not in service.log
