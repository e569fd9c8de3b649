"""Today's client with the server of a release."""

from functools import partial

from cli.resuming import MIN_BYTES
from tests import servers
from tests.auditing import write_files
from tests.cli.running import weighbridge
from tests.service.uploads import noise, tensors


def test_a_large_file_is_sent_whole_and_no_wait_tells_of_a_stored_policy(release, tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "COMMAND", [str(release)])
    write_files(tmp_path / "large", tensors(weight=noise("large", MIN_BYTES // 4)))
    (tmp_path / "weighbridge.toml").write_text("max_parameters = 10_000_000\n")
    with servers.Service(tmp_path) as service:
        settings = {"WEIGHBRIDGE_URL": service.url, "WEIGHBRIDGE_TOKEN": servers.ADMIN_TOKEN}
        upload = partial(
            weighbridge, "upload", "large", "--model", "m", "--no-wait", cwd=tmp_path, **settings
        )
        own = upload()
        service.api.put("/models/m/policy", content="max_opset = 99").raise_for_status()
        stored = upload()
        assert (own.returncode, stored.returncode) == (0, 0), own.stderr
        assert service.get("/audits/1", wait=60)["verdict"] == "pass"
    assert ("was not used" in own.stderr, "was not used" in stored.stderr) == (False, True)
