"""Diffs by values through the API, the command and the Compare page."""

import json
import re
from datetime import timedelta

import numpy as np
import pytest
from click.testing import CliRunner
from sqlalchemy import select, update

from cli.client import Server
from cli.compare import diff as command
from cli.diff_sides import since_baseline
from cli.options import NoVerdict
from cli.status import ModelFailed
from store.database.columns import now
from store.database.tables import Comparison
from tests.audit.diffing import nudged, saved, weights
from tests.audit.test_diff_graphs import written
from tests.auditing import write_files
from tests.servers import ADMIN_TOKEN, unique
from tests.service.test_scopes import browser_of


def versions(service, before=None, after=None, same_model=True):
    source = weights(list(unique().encode()))
    first = service.audit(before or saved(source))
    after = after or saved(nudged(source, "layer2.weight", 0.1))
    return first, service.audit(after, model=first["model"] if same_model else unique())


def ask(client, first, second, wait=60):
    query = {"against": first["id"], "basis": "values", "wait": wait}
    return client.get(f"/audits/{second['id']}/diff", params=query)


def rows(database, audit):
    with database.read() as session:
        return [
            (c.status, c.attempts)
            for c in session.scalars(select(Comparison).filter_by(after_id=audit["id"]))
        ]


def change(database, audit, **values):
    with database.write() as session:
        session.execute(update(Comparison).filter_by(after_id=audit["id"]).values(**values))


def hold(database, first, second):
    """As if a worker had claimed the comparison."""
    with database.write() as session:
        job = {"status": "running", "attempts": 1, "due_at": now() + timedelta(hours=1)}
        session.add(Comparison(before_id=first["id"], after_id=second["id"], **job))


def remove_files(service, audit):
    for file in service.get(f"/audits/{audit['id']}/files")["items"]:
        (service.data_dir / "blobs" / file["sha256"][:2] / file["sha256"]).unlink()


def run(service, *arguments):
    variables = {"WEIGHBRIDGE_URL": service.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}
    sides = [f"{a['model']}@{a['version']}" if isinstance(a, dict) else str(a) for a in arguments]
    return CliRunner().invoke(command, sides, env=variables, standalone_mode=False)


def test_a_worker_compares_the_values_once_and_the_result_outlasts_the_files(service, database):
    first, second = versions(service)
    assert service.get(f"/audits/{second['id']}/diff")["basis"] == "figures"
    assert rows(database, second) == []
    found = ask(service.api, first, second).raise_for_status().json()
    assert (found["basis"], found["layers"][0]["layer"]) == ("values", "layer2")
    assert found["tensors"][0]["error"]["relative"] == pytest.approx(0.1)
    remove_files(service, first)
    assert ask(service.api, first, second, wait=0).json() == found
    assert rows(database, second) == [("done", 1)]


def test_it_answers_202_until_another_worker_takes_over_from_one_that_died(service, database):
    first, second = versions(service)
    hold(database, first, second)
    reply = ask(service.api, first, second, wait=0)
    assert (reply.status_code, reply.headers["Retry-After"]) == (202, "2")
    assert isinstance(run(service, first, second, "--timeout=0", "--max-error=1").exception, NoVerdict)
    page = browser_of(service, ADMIN_TOKEN).get(f"/audits/{second['id']}/compare").text
    assert "Compared by figures only" in page
    assert '<noscript><meta http-equiv="refresh"' in page
    change(database, second, due_at=now())
    assert ask(service.api, first, second).status_code == 200
    assert rows(database, second) == [("done", 2)]


def test_a_failure_is_the_answer_for_a_while_and_is_then_tried_again(service, database):
    first, second = versions(service)
    hold(database, first, second)
    change(database, second, due_at=now(), attempts=3)
    reply = ask(service.api, first, second)
    assert (reply.status_code, "stopped responding" in reply.json()["detail"]) == (409, True)
    change(database, second, finished_at=now() - timedelta(hours=1))
    assert ask(service.api, first, second).status_code == 200


def test_without_the_files_only_figures_are_compared_and_no_gate_passes(service):
    first, second = versions(service)
    remove_files(service, first)
    reply = ask(service.api, first, second)
    assert (reply.status_code, "Retention may have removed it" in reply.json()["detail"]) == (410, True)
    page = browser_of(service, ADMIN_TOKEN).get(f"/audits/{second['id']}/compare").text
    assert ("Retention may have removed it" in page, "data-awaits" in page) == (True, False)
    done = run(service, first, second)
    assert (done.exception, "by figures only" in done.stdout, "Retention" in done.stderr) == (
        None,
        True,
        True,
    )
    assert isinstance(run(service, first, second, "--max-error=1").exception, NoVerdict)


@pytest.mark.parametrize("side", [0, 1])
def test_a_result_needs_a_token_for_both_models_and_goes_with_either(service, database, side):
    audits = versions(service, same_model=False)
    both = service.client_with("read", models=[audit["model"] for audit in audits])
    assert ask(both, *audits).status_code == 200
    assert ask(service.client_with("read", models=[audits[side]["model"]]), *audits).status_code == 404
    service.api.delete(f"/models/{audits[side]['model']}").raise_for_status()
    assert rows(database, audits[1]) == []


def test_graphs_and_parts_are_compared_on_either_basis(service):
    shared = saved(weights(list(unique().encode())))
    first, second = versions(
        service, *(shared | written(f"y = LeakyRelu<alpha = {a}>(x)") for a in (0.1, 0.9))
    )
    for found in (service.get(f"/audits/{second['id']}/diff"), ask(service.api, first, second).json()):
        (node,) = found["graph"]["changed"]
        assert (node["part"], node["differences"][0]["after"]) == ("model.onnx", "0.9")
        assert sorted(part["status"] for part in found["parts"]) == ["changed", "same"]


def test_the_command_gates_two_audits_or_an_audit_and_a_path(service, tmp_path):
    source = weights(list(unique().encode()))
    changed = saved(nudged(source, "layer2.weight", 0.1), "a b#.safetensors")
    first, second = versions(service, saved(source), changed)
    for sides in ((first, second), (write_files(tmp_path, saved(source)), second)):
        passed = run(service, *sides, "--max-error=0.2", "--format=json")
        assert (passed.exception, json.loads(passed.stdout)["basis"]) == (None, "values")
        assert isinstance(run(service, *sides, "--max-error=0.05").exception, ModelFailed)
    assert "by figures only" in run(service, tmp_path, second).stdout


def test_an_upload_gets_its_diff_by_values_or_after_its_wait_by_figures(service, database, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_TOKEN", ADMIN_TOKEN)
    quick, slow = versions(service), versions(service)
    hold(database, *slow)
    with Server(service.url, 10) as server:
        assert since_baseline(server, quick[0], 60) == (None, [])
        found, warnings = since_baseline(server, quick[1], 60)
        assert (found["layers"][0]["layer"], warnings) == ("layer2", [])
        found, warnings = since_baseline(server, slow[1], 0.01)
    assert found["basis"] == "figures"
    assert warnings == ["Only figures were compared. The server has not compared the values after 0.01 s."]


def test_the_command_can_ask_for_figures_alone(service, database, tmp_path):
    first, second = versions(service)
    result = run(service, first, second, "--figures", "--format", "json")
    assert (json.loads(result.stdout), result.stderr) == (service.get(f"/audits/{second['id']}/diff"), "")
    assert rows(database, second) == []
    write_files(tmp_path, saved(weights()))
    assert (
        json.loads(run(service, tmp_path, tmp_path, "--figures", "--format", "json").stdout)["basis"]
        == "figures"
    )
    assert "need the values" in run(service, first, second, "--figures", "--exit-code").exception.message


def test_the_page_has_each_row_with_the_figures_of_its_own_part(service):
    def files(low, high):
        parts = {
            "a": {f"w{n:02}": np.full(8, low + n, np.float32) for n in range(60)},
            "b": {"w00": np.full(8, high, np.float32)},
        }
        return {
            f"{name}/model.safetensors": saved(arrays)["model.safetensors"] for name, arrays in parts.items()
        }

    first, second = versions(service, files(100, 777), files(100, 888))
    ask(service.api, first, second).raise_for_status()
    browser, route = browser_of(service, ADMIN_TOKEN), f"/audits/{second['id']}/compare"
    changed = browser.get(route, params={"status": "changed"}).text
    assert "was 777" in changed and ">888" in changed and "w01" not in changed
    last = browser.get(route, params={"status": "same", "page": 2}).text
    assert re.findall(r"<code>(w\d+)</code>", last) == [f"w{n}" for n in range(50, 60)] and ">159" in last
    assert "60 same" in last and "1 changed" in last
    assert "<code>w" not in browser.get(route, params={"page": 3}).text
