"""What `serve` prints once it is ready: the address, a login link and commands to paste."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from service.problems import API_PREFIX


def greeting(url: str, data_dir: Path, startup_token: str | None, sample: Sequence[Path]) -> str:
    if startup_token:
        link, header = f"{url}/login?token={startup_token}", f"'Authorization: Bearer {startup_token}'"
        token = f" WEIGHBRIDGE_TOKEN={startup_token}"
        note = "This token works for 24 hours. For CI, run: weighbridge token create NAME"
    else:
        link, header = f"{url}/login", '"Authorization: Bearer $WEIGHBRIDGE_TOKEN"'
        token = ""
        note = "To create a token, run: weighbridge token create NAME"
    fields = ["model=my-model", *(_file_field(path) for path in sample or [Path("model.onnx")])]
    form = " ".join(f"-F {shlex.quote(field)}" for field in fields)
    return f"""
Weighbridge is at {url}, with its data in {data_dir}

Log in:
  {link}

Audit a model:
  curl -H {header} {form} {shlex.quote(f"{url}{API_PREFIX}/audits?wait=60")}

Connect the weighbridge command to this server:
  export WEIGHBRIDGE_URL={shlex.quote(url)}{token}

{note}
"""


def _file_field(path: Path) -> str:
    """curl gives commas and semicolons a meaning unless the path is in double quotes."""
    if re.search(r'[,;"\\]', str(path)):
        return 'file=@"{}"'.format(re.sub(r'(["\\])', r"\\\1", str(path)))
    return f"file=@{path}"
