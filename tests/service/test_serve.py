import json
import re
import shutil
import signal
import subprocess

import pytest

from tests.servers import Receiver, Service


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.slow
def test_the_printed_link_and_command_work_on_every_start(tmp_path):
    folder = tmp_path / "odd, name"
    for package in ("cli", "workers"):
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").write_text("raise SystemExit('imported from the working folder')")
    service = Service(folder, "--demo", admin_token=None, webhook_allow=None)
    outputs = []
    for _ in range(2):
        with service:
            outputs.append(output := service.process.output)
            command = re.search(r"curl .*", output)[0] + " --noproxy '*'"
            assert json.loads(subprocess.check_output(command, shell=True))["verdict"] == "pass"
            page = service.client(prefix="").get(re.search(r"\S+/login\S+", output)[0], follow_redirects=True)
            assert "my-model" in page.text

            admin = service.client(re.search(r"only this once:\s+(\S+)", outputs[0])[1])
            audits = admin.get("/audits").json()["items"]
            assert {audit["verdict"] for audit in audits} == {"pass", "fail"}
            assert admin.get("/models/my-model").json()["audit_count"] == len(outputs)
            assert admin.get("/models/signs-server/versions/production").json()["version"] == "2"
            with Receiver() as receiver:
                refusal = admin.post("/webhooks", json={"url": receiver.url, "events": ["gate.failed"]})
            assert "WEIGHBRIDGE_WEBHOOK_ALLOW" in refusal.json()["detail"]
            assert service.stop(signal.SIGINT) == 0
        assert "Traceback" not in service.process.log
    assert "only this once" not in outputs[1]


def test_a_port_in_use_is_named(service):
    result = service.run("serve", "--port", str(service.port))
    assert (result.returncode, f"Port {service.port} of 127.0.0.1 is in use" in result.stderr) == (2, True)


def test_a_bad_setting_is_named(tmp_path):
    result = Service(tmp_path, lease_seconds="soon").run("migrate")
    assert (result.returncode, result.stderr.startswith("Error: WEIGHBRIDGE_LEASE_SECONDS: ")) == (2, True)
