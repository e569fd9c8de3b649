import json
import signal
import socket

from prometheus_client.parser import text_string_to_metric_families

from tests.backends import Postgres, Redis
from tests.servers import ADMIN_TOKEN, Cluster, Receiver, eventually, unique
from tests.service.uploads import cut, sound


def scrape(service):
    """Each sample's value, by its name and the values of its labels."""
    text = service.client(prefix="").get("/metrics").raise_for_status().text
    return {
        " ".join([sample.name.removeprefix("weighbridge_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_verdicts_times_and_deliveries_and_name_no_model(service):
    model = unique()
    eventually(lambda: not any(scrape(service)[f"queue_{state} audits"] for state in ("depth", "held")))
    before = scrape(service)

    def growth(name):
        return scrape(service)[name] - before[name]

    with Receiver((503, {"Retry-After": "1"})) as receiver:
        webhook = service.add_webhook(receiver, ["gate.failed"], models=[model])
        for files in (sound(), sound(), cut()):
            service.audit(files, model=model)
        eventually(lambda: growth("delivery_attempts_total delivered"))
        eventually(lambda: growth("delivery_attempts_total retried"))
        service.api.delete(f"/webhooks/{webhook['id']}")
    assert model not in service.client(prefix="").get("/metrics").text
    service.api.delete(f"/models/{model}").raise_for_status()

    assert [growth(f"audits_total {verdict}") for verdict in ("pass", "fail", "errored")] == [2, 1, 0]
    assert growth("audit_seconds_count") == growth("verdict_seconds_bucket +Inf") == 3
    assert 0 < growth("audit_seconds_sum") < growth("verdict_seconds_sum")


def test_metrics_show_a_waiting_upload_and_readyz_names_what_is_down(tmp_path):
    with Postgres() as postgres, Redis() as redis:
        urls = {"database_url": postgres.new_database(), "broker_url": redis.new_database()}
        with Cluster(tmp_path, workers=0, **urls) as service:
            root = service.client(prefix="")
            service.upload(sound(), wait=0)
            assert scrape(service)["queue_depth audits"] == 1
            assert scrape(service)["queue_oldest_seconds audits"] > 0
            assert root.get("/readyz").json()["status"] == "ok"

            redis.stop()
            checks = {"database": True, "blobs": True, "broker": False}
            assert root.get("/readyz").json() == {"status": "degraded", "checks": checks}

            staging = service.data_dir / "blobs" / "incoming"
            staging.rmdir()
            staging.touch()
            reply = root.get("/readyz")
            assert (reply.status_code, reply.json()["detail"]) == (503, "Unavailable: blobs, broker.")
            staging.unlink()
            staging.mkdir()

            postgres.stop(signal.SIGQUIT)
            assert root.get("/readyz").json()["detail"] == "Unavailable: database, broker."
            assert [root.get(path).status_code for path in ("/metrics", "/healthz")] == [503, 200]


def test_the_log_leads_from_a_request_to_its_audit_and_holds_no_token(service):
    token = service.new_token("upload")
    reply = service.upload(sound(), client=service.client(token["token"]))
    service.client(prefix="").get("/login", params={"token": token["token"]})
    service.api.get(f"/models/{token['token']}")
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as client:
        client.sendall(f"GET /login?token={ADMIN_TOKEN}\r\n\r\n".encode())
        client.recv(1)

    def lines_of_audit():
        lines = [json.loads(line) for line in service.log.splitlines()]
        found = {line["event"]: line for line in lines if line.get("audit_id") == reply.json()["id"]}
        return {"Request", "Audit ended"} <= found.keys() and found

    request = eventually(lines_of_audit)["Request"]
    assert (request["request_id"], request["token_id"]) == (reply.headers["X-Request-Id"], token["id"])
    assert not any(secret in service.log for secret in (token["token"], ADMIN_TOKEN))
