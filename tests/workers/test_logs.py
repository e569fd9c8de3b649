import json
import subprocess
import sys

TOKEN = "wb_" + "aB3-_" * 8 + "xyz"
PROGRAM = f"""
import logging, threading, warnings, structlog
from workers.logs import configure_logs

def fail():
    raise OSError("Cannot reach redis://:hunter2@127.0.0.1:1/0")

configure_logs("info")
logging.getLogger("gunicorn.error").warning("Invalid request: %r", "GET /login?token=hunter2 HTTP/9")
structlog.get_logger().info("Request", path="/{TOKEN}", header="Bearer hunter2", key="whsec_hunter2+/=")
warnings.warn("old")
threading.Thread(target=fail).start()
"""


def test_every_line_is_json_and_holds_no_secret():
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    library, own, warning, failure = map(json.loads, log.splitlines())
    assert library["event"] == "Invalid request: 'GET /login?token=[hidden] HTTP/9'"
    assert own["path"] == "/[hidden]"
    assert warning["level"] == "warning"
    assert "redis://:[hidden]@127.0.0.1:1/0" in failure["exception"]
    assert "hunter2" not in log
