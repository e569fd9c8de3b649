"""What databases refuse, on its way from a model's bytes to the API and a webhook."""

import json

from tests.servers import Receiver, unique
from tests.service.uploads import cut


def safetensors(name, shape, data):
    header = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return {"odd.safetensors": len(header).to_bytes(8, "little") + header + data}


def test_a_name_with_nul_is_stored_and_found_again(service):
    audit = service.audit(safetensors("a\0b", [1], b"\0\0\xc0\x7f"))
    (tensor,) = service.get(f"/audits/{audit['id']}/tensors")["items"]
    (finding,) = service.get(f"/audits/{audit['id']}/findings", rule="weights.nan")["items"]
    assert tensor["name"] == finding["tensor"] == "a\\x00b"


def test_a_name_that_is_not_utf8_reaches_the_report_and_the_alert(service):
    model, files = unique(), cut(layer="denseXX")
    files["net.param"] = files["net.param"].replace(b"XX", b"\xff\xc3")
    with Receiver() as receiver:
        service.add_webhook(receiver, ["weights.invalid_size"], models=[model])
        audit = service.audit(files, model=model)
        (alert,) = receiver.wait_for(1)
    (finding,) = service.get(f"/audits/{audit['id']}/report")["findings"]
    assert (finding["rule"], finding["node"].startswith("dense")) == ("weights.size-mismatch", True)
    assert alert.event["data"]["findings"][0]["node"] == finding["node"] != "dense"


def test_counts_beyond_32_bits_are_stored_exactly(service):
    audit = service.audit(safetensors("wide", [2**20, 2**20 + 1], bytes(4)))
    (finding,) = service.get(f"/audits/{audit['id']}/findings", rule="weights.size-mismatch")["items"]
    assert (audit["parameters"], finding["expected_bytes"]) == (2**40 + 2**20, 2**42 + 2**22)


def test_counts_beyond_64_bits_do_not_lose_the_audit(service):
    audit = service.audit(safetensors("wide", [2**40, 2**40], bytes(4)))
    assert (audit["status"], audit["verdict"], audit["attempts"]) == ("done", "fail", 1)
