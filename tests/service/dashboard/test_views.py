"""What the pages say, on both databases."""

import html
import re

import pytest
from sqlalchemy import func, select, update

from audit.policy import parse_policy
from store.database.tables import Audit, Layout
from tests.servers import unique
from tests.service.dashboard.browsing import logged_in_client
from tests.service.dashboard.models import branching
from tests.service.uploads import cut, sound


@pytest.fixture
def pages(service):
    return logged_in_client(service)


def text_of(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", reply.raise_for_status().text)).split())


def names_in(reply):
    rows = re.findall(r'<th scope="row".*?<a [^>]*>(.*?)</a>', reply.raise_for_status().text, re.DOTALL)
    return [html.unescape(name.replace("<wbr>", "")) for name in rows]


def test_the_inventory_filters_and_sorts_by_the_latest_audit(service, pages):
    prefix = unique()
    fixed, broken, other = (f"{prefix}-{name}" for name in ("a", "B", "c"))
    service.audit(cut(), model=fixed)
    service.audit(sound(outputs=64), model=fixed)
    service.audit(cut(), model=broken)
    service.audit(branching(), model=other)

    def found(**query):
        return names_in(pages.get("/", params={"q": prefix.upper()} | query))

    assert found() == found(sort="nonsense", page="-3") == [other, broken, fixed]
    assert found(sort="name") == found(sort="-parameters") == [fixed, broken, other]
    assert found(verdict="pass") == [fixed]
    assert found(rule="weights.size-mismatch") == found(verdict="fail", format="ncnn") == [broken]
    assert found(op="Relu", dtype="float32") == [other]
    assert found(page="2") == found(page="9" * 30) == found(q=f"{prefix}_") == found(q="\0") == []


def test_a_token_limited_to_a_model_sees_no_trace_of_another(service):
    own, other = service.audit(sound()), service.audit(branching())
    pages = logged_in_client(service, service.new_token("admin", models=[own["model"]])["token"])
    inventory = pages.get("/")
    assert names_in(inventory) == [own["model"]]
    assert "Models1 Failing0 Passing1 Audits1 " in text_of(inventory)
    assert " 1 model " in text_of(inventory)
    choices = pages.get("/choices").text
    assert "InnerProduct" in choices
    # The upload dialog names the suffix .onnx to everyone.
    assert not re.search(r"(?<!\.)onnx|Softmax|weights.nan", choices + inventory.text)
    parts = ("", "/tensors", "/compare", "/graph", "/graph/drawing", "/graph/panel", "/graph/matches")
    hidden = [other["url"] + part for part in parts] + [f"{own['url']}/compare?against={other['id']}"]
    assert {pages.get(url).status_code for url in [*hidden, f"/models/{other['model']}"]} == {404}
    assert {pages.get(own["url"] + part).status_code for part in parts} == {200}
    assert pages.get("/settings/tokens").status_code == 403


def test_totals_and_choices_follow_each_upload_and_deletion_at_once(service):
    prefix = unique()
    pages = logged_in_client(service, service.new_token("read", models=[f"{prefix}-*"])["token"])
    service.audit(sound(), model=f"{prefix}-a")
    service.audit(cut(), model=f"{prefix}-b")
    assert "Models2 Failing1 Passing1 Audits2 " in text_of(pages.get("/"))
    assert "weights.size-mismatch" in text_of(pages.get("/choices"))
    service.audit(sound(outputs=8), model=f"{prefix}-b")
    assert re.search("Models2 Failing0 Passing2 Audits3 .* Parameters96 ", text_of(pages.get("/")))
    assert "weights.size-mismatch" not in text_of(pages.get("/choices"))
    service.api.delete(f"/models/{prefix}-b").raise_for_status()
    assert re.search("Models1 Failing0 Passing1 Audits1 .* Parameters32 ", text_of(pages.get("/")))


def test_the_change_log_says_what_was_set(service, pages):
    model, policy = service.audit(sound())["model"], f"# <{unique()}>"
    service.api.put(f"/models/{model}/policy", content=policy).raise_for_status()
    assert f"after{policy}" in text_of(pages.get("/settings/changes"))


def test_a_comparison_links_each_finding_to_the_graph_that_has_it(service, pages):
    broken = service.audit(cut())
    fixed = service.audit(sound(), model=broken["model"])
    for audit, other in ((broken, fixed), (fixed, broken)):
        page = pages.get(f"{audit['url']}/compare", params={"against": other["id"]}).text
        assert re.findall(r"/audits/(\d+)/graph\?node=dense", page) == [str(broken["id"])]


def test_an_empty_inventory_shows_the_command_to_paste(service):
    pages = logged_in_client(service, service.new_token("read", models=["none-such"])["token"])
    assert f"-F file=@model.onnx \\ '{service.url}/api/v1/audits?wait=60'" in text_of(pages.get("/"))


def test_a_reader_is_offered_nothing_that_it_may_not_do(service, pages):
    audit = service.audit(cut())
    reader = logged_in_client(service, service.new_token("read")["token"])
    for url in ("/", audit["url"], f"/models/{audit['model']}", f"/models/{audit['model']}/policy"):
        assert re.search("data-call|data-opens", pages.get(url).text)
        assert not re.search("data-call|data-opens|/settings", reader.get(url).text)


def test_a_failure_is_traced_to_the_version_that_brought_it(service, pages):
    model = unique()
    audits = [service.audit(files, model=model) for files in (cut(), sound(), cut(), cut(start=2))]
    first, fixed, broken, still = (text_of(pages.get(audit["url"])) for audit in audits)
    assert "Failing" not in first
    assert "The last to fail was version 1" in fixed
    assert "New in this version" in broken
    assert "Failing since version 3. The last to pass was version 2" in still
    assert "Since version 3" in still
    service.api.post(f"/audits/{audits[0]['id']}/rerun", params={"wait": 60}).raise_for_status()
    assert "Failing since version 3" in text_of(pages.get(service.audit(cut(), model=model)["url"]))


def test_every_download_on_the_audit_page_works(service, pages):
    audit = service.audit({f"a b/#{path}": data for path, data in sound().items()})
    links = [html.unescape(link) for link in re.findall(r'href="(/api/[^"]+)"', pages.get(audit["url"]).text)]
    assert len(links) == 10
    assert {pages.get(link).status_code for link in links} == {200}


def test_an_upload_that_is_no_model_has_all_its_pages(service, pages):
    audit = service.audit({"model.onnx": b"<html>Not found</html>"})
    assert "file.unrecognized" in text_of(pages.get(audit["url"]))
    assert "no graph" in text_of(pages.get(audit["url"] + "/graph"))
    assert "has no tensors" in text_of(pages.get(audit["url"] + "/tensors"))
    after = service.audit(sound(), model=audit["model"])
    assert "The first model could not be read" in text_of(pages.get(after["url"] + "/compare"))
    assert "2 audits" in text_of(pages.get(f"/models/{audit['model']}"))


def test_an_audit_without_a_result_says_why(service, pages, database):
    audit = service.audit(sound())
    with database.write() as session:
        gone = {"status": "errored", "verdict": None, "analysis_id": None, "error": "The worker died."}
        session.execute(update(Audit).filter_by(id=audit["id"]).values(gone))
    for part in ("", "/tensors", "/graph", "/compare"):
        assert "The worker died." in text_of(pages.get(audit["url"] + part))
    assert names_in(pages.get("/", params={"q": audit["model"], "verdict": "errored"})) == [audit["model"]]


def test_a_ci_link_is_only_ever_to_the_web(service, pages, database):
    audit = service.audit(sound(), ci_url="https://ci.example.org/7")
    assert 'href="https://ci.example.org/7"' in pages.get(audit["url"]).text
    with database.write() as session:
        session.execute(update(Audit).filter_by(id=audit["id"]).values(ci_url="javascript:alert(1)"))
    assert "javascript:" not in pages.get(audit["url"]).text + pages.get(f"/models/{audit['model']}").text


def test_tensors_are_searched_and_sorted(service, pages):
    graph = b"7767517\n3 3\nInput in 0 1 x 0=1\n" + b"Bias b_1 1 1 x y 0=1\nBias b21 1 1 y z 0=2\n"
    audit = service.audit({"net.param": graph, "net.bin": bytes(4) + b"\0\0\x80\xbf" * 2})

    def found(**query):
        return [name.split(".")[0] for name in names_in(pages.get(audit["url"] + "/tensors", params=query))]

    assert found() == found(sort="min") == ["b21", "b_1"]
    assert found(sort="position") == found(sort="-zeros") == ["b_1", "b21"]
    assert found(q="B_") == ["b_1"]
    assert found(dtype="int8") == []


def test_a_layout_is_made_once(service, pages, database):
    audit = service.audit(branching(unique()))
    drawings = {pages.get(audit["url"] + "/graph/drawing").raise_for_status().text for _ in range(2)}
    with database.read() as session:
        own = select(func.count()).select_from(Layout).join(Audit, Audit.analysis_id == Layout.analysis_id)
        assert session.scalar(own.where(Audit.id == audit["id"])) == len(drawings) == 1


def test_a_stale_link_into_a_graph_still_leads_somewhere(service, pages):
    drawing = service.audit(sound())["url"] + "/graph/drawing"
    assert "no node named gone" in text_of(pages.get(drawing, params={"node": "gone"}))
    assert "InnerProduct" in text_of(pages.get(drawing, params={"at": 99, "open": "x.y"}))
    assert pages.get(drawing, params={"scope": "7.7"}).status_code == 404


def test_the_example_policy_is_a_valid_one(service, pages):
    page = pages.get(f"/models/{service.audit(sound())['model']}/policy").text
    example = html.unescape(re.search(r'<pre class="example">(.*?)</pre>', page, re.DOTALL)[1])
    assert parse_policy(example, "example").max_opset == 17


def test_a_commit_links_to_its_repository(service, pages):
    audit = service.audit(sound(), commit="0a1b2c3", repository_url="git@git.example:o/r.git")
    for page in (f"/audits/{audit['id']}", f"/models/{audit['model']}"):
        assert '<a href="https://git.example/o/r/commit/0a1b2c3"' in pages.get(page).text
