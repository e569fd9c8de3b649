import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest
from junitparser import JUnitXml

from audit.exports import FORMS
from tests.audit.diffing import nudged, saved, weights
from tests.auditing import write_files
from tests.cli.proxies import NoSocksProxy, SocksProxy, TlsFront
from tests.cli.relay import Relay
from tests.cli.running import weighbridge
from tests.programs import program
from tests.servers import ADMIN_TOKEN, Service, unique
from tests.service.uploads import cut, noise, sound, tensors, zipped


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("server"), max_upload_bytes="8MiB", lease_seconds=3) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture
def model():
    return unique()


@pytest.fixture
def run(server, model, tmp_path):
    """Runs a command in a folder with the models `good` and `cut`, with a token that sees only `model`."""
    write_files(tmp_path / "good", sound())
    write_files(tmp_path / "cut", cut())
    token = server.new_token("upload", models=[model])["token"]
    return partial(weighbridge, cwd=tmp_path, WEIGHBRIDGE_URL=server.url, WEIGHBRIDGE_TOKEN=token)


@pytest.fixture
def upload(run, model):
    return partial(run, "upload", "--model", model)


def history(server, model):
    return server.get("/audits", model=model)["items"]


def stored_paths(server, model):
    return [file["path"] for file in server.get(f"/audits/{history(server, model)[0]['id']}/files")["items"]]


def test_a_pass_exits_0_and_a_fail_1_with_the_change_and_the_link(server, model, upload):
    good, bad = upload("good/net.param"), upload("cut")
    second, first = history(server, model)
    assert (good.returncode, bad.returncode) == (0, 1)
    assert good.stdout.startswith(f"PASS     {model}@1")
    assert bad.stdout.startswith(f"FAIL     {model}@2")
    assert ("since" in good.stdout, f"since {model}@1" in bad.stdout) == (False, True)
    assert [done.stdout.splitlines()[-1] for done in (good, bad)] == [first["url"], second["url"]]
    assert ("Sent 2 files" in good.stderr, "already had 1 file" in bad.stderr) == (True, True)


def test_a_file_that_is_no_model_and_an_empty_folder_exit_1(upload, tmp_path):
    write_files(tmp_path, {"empty.onnx": b""})
    (tmp_path / "nothing").mkdir()
    done = upload("empty.onnx")
    assert (done.returncode, "empty.onnx" in done.stdout, upload("nothing").returncode) == (1, True, 1)


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["absent"], {}, "does not exist"),
        (["good"], {"WEIGHBRIDGE_TOKEN": ""}, "Set WEIGHBRIDGE_TOKEN"),
        (["good"], {"WEIGHBRIDGE_URL": ""}, "Set WEIGHBRIDGE_URL to"),
        (["good"], {"WEIGHBRIDGE_TOKEN": "wrong"}, "The token is not valid"),
        (["good", "--model", "another"], {}, "may not use the model another"),
        (["good", "--model", "a b"], {}, "HTTP 422: model"),
        (["good"], {"ALL_PROXY": "socks4://127.0.0.1"}, "ALL_PROXY must start with"),
        ([".", "--entry", "other.param"], {}, "other.param is not one of"),
    ],
)
def test_no_verdict_exits_2_with_its_cause(server, model, upload, arguments, variables, words):
    done = upload(*arguments, **variables)
    assert (done.returncode, done.stdout, history(server, model)) == (2, "", [])
    assert words in done.stderr


def test_a_server_that_is_down_exits_2(upload):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = upload("good", "--timeout", "0.5", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert (done.returncode, "could not be reached" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("kind", "scheme", "no_proxy", "used"),
    [
        (SocksProxy, "socks5", "fd00::/8", True),
        (Relay, "http", "", True),
        (Relay, "http", "127.0.0.0/8", False),
    ],
)
def test_the_upload_goes_through_the_proxy_unless_no_proxy_covers_the_server(
    server, upload, kind, scheme, no_proxy, used
):
    with kind(server.port) as proxy:
        done = upload("good", ALL_PROXY=proxy.url.replace("http", scheme), NO_PROXY=no_proxy)
    assert (done.returncode, proxy.sent > 0) == (0, used)


def test_a_proxy_that_fails_is_named_without_its_password(server, upload):
    with NoSocksProxy(server.port) as proxy:
        done = upload("good", "--timeout", "0", ALL_PROXY=proxy.url.replace("http://", "socks5://me:secret@"))
    assert (done.returncode, "secret" in done.stderr) == (2, False)
    assert f"through the proxy {proxy.url.removeprefix('http://')}" in done.stderr


def test_ssl_cert_file_is_needed_only_for_https_and_its_problems_are_named(server, upload, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run([program("openssl"), *f"{request} {files}".split()], cwd=tmp_path, check=True)
    assert upload("good", SSL_CERT_FILE="absent.pem").returncode == 0
    with TlsFront(server.port, tmp_path / "ca.pem", tmp_path / "key.pem") as front:
        assert upload("good", "--url", front.url, SSL_CERT_FILE="ca.pem").returncode == 0
        for name, words in (
            ("absent.pem", "SSL_CERT_FILE=absent.pem: No such file"),
            ("good/net.param", "SSL_CERT_FILE=good/net.param"),
            ("", "is not trusted"),
        ):
            done = upload("good", "--url", front.url, SSL_CERT_FILE=name)
            assert (done.returncode, words in done.stderr, "Trying again" in done.stderr) == (2, True, False)


def test_a_tag_is_the_baseline_of_the_next_and_a_forks_workflow_run_is_not(server, model, upload, tmp_path):
    fork = {"event": "pull_request", "head_branch": "main", "head_repository": {"full_name": "fork/r"}}
    (tmp_path / "event.json").write_text(json.dumps({"workflow_run": fork}))
    github = partial(upload, "good", GITHUB_ACTIONS="true", GITHUB_REPOSITORY="o/r")
    github(GITHUB_REF_TYPE="tag", GITHUB_REF_NAME="v1")
    github(GITHUB_EVENT_NAME="workflow_run", GITHUB_EVENT_PATH="event.json", GITHUB_REF_NAME="main")
    github(GITHUB_REF_TYPE="tag", GITHUB_REF_NAME="v2")
    last, _, first = history(server, model)
    assert last["baseline_id"] == first["id"]


def test_too_large_a_model_is_refused_without_retries(upload, tmp_path):
    write_files(tmp_path / "large", tensors(weight=noise("large").repeat(2**18)))
    done = upload("large", "--timeout", "20")
    assert (done.returncode, "8,388,608 bytes" in done.stderr, "Trying again" in done.stderr) == (
        2,
        True,
        False,
    )


def test_only_the_model_and_its_companions_are_sent(server, model, upload, tmp_path):
    write_files(tmp_path / "good", {"notes.txt": b"private"})
    for arguments in (["good/net.bin"], [".", "--entry", "good/net.param"]):
        assert upload(*arguments).returncode == 0
        assert stored_paths(server, model) == ["net.bin", "net.param"]


def test_an_archive_is_sent_whole_and_entry_chooses_within_it(server, model, upload, tmp_path):
    members = {
        f"{name}/{path}": data for name, f in (("a", sound()), ("b", cut())) for path, data in f.items()
    }
    write_files(tmp_path / "dist", {"all.zip": zipped(members)})
    codes = [upload("dist/all.zip", "--entry", entry).returncode for entry in ("a/net.param", "b/net.param")]
    assert (codes, stored_paths(server, model)) == ([0, 1], ["all.zip"])


def test_the_run_comes_from_ci_variables_unless_flags_say_otherwise(server, model, upload, tmp_path):
    github = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_SHA": "abc",
        "GITHUB_HEAD_REF": "idea",
        "GITHUB_SERVER_URL": "https://git.example",
        "GITHUB_REPOSITORY": "a/b",
        "GITHUB_RUN_ID": "7",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary.md",
    }
    upload("good", "--branch", "main", "--no-pull-request", "--version", "rc", **github)
    upload("good", **github)
    fields = ("version", "commit", "branch", "ci_url", "pull_request")
    assert [[audit[name] for name in fields] for audit in history(server, model)] == [
        ["1", "abc", "idea", "https://git.example/a/b/actions/runs/7", True],
        ["rc", "abc", "main", "https://git.example/a/b/actions/runs/7", False],
    ]
    assert "since" in (tmp_path / "summary.md").read_text()
    upload("good", "--repository-url", "https://user:secret@bitbucket.org/c/d.git", **github)
    named, from_ci, _ = history(server, model)
    links = ["https://bitbucket.org/c/d/commits/abc", "https://git.example/a/b/commit/abc"]
    assert [named["commit_url"], from_ci["commit_url"]] == links


def test_the_policy_applies_unless_one_is_stored_and_then_it_warns(server, model, upload, tmp_path):
    (tmp_path / "weighbridge.toml").write_text("max_parameters = 10\r\n", "utf-16")
    (tmp_path / "empty.toml").touch()
    own, empty = upload("good"), upload("good", "--policy", "empty.toml")
    server.api.put(f"/models/{model}/policy", content="max_parameters = 99").raise_for_status()
    runs = [own, empty, upload("good"), upload("good", "--no-wait")]
    assert [done.returncode for done in runs] == [1, 0, 0, 0]
    assert ["was not used" in done.stderr for done in runs] == [False, False, True, True]


def test_each_form_goes_to_standard_output_alone(server, model, upload):
    printed = {
        form: upload("cut", "--format", form, "--input-shape", "x=8") for form in FORMS if form != "text"
    }
    audits = history(server, model)[::-1]
    for done, audit in zip(printed.values(), audits, strict=True):
        assert (done.returncode, audit["url"] in done.stderr) == (1, True)
    out = {form: done.stdout for form, done in printed.items()}
    report = server.get(f"/audits/{audits[0]['id']}/report")
    assert json.loads(out["json"]) == {"verdict": "fail", "reports": [report]}
    (result,) = json.loads(out["sarif"])["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "cut/net.bin"
    assert JUnitXml.fromstring(out["junit"].encode()).failures == 1
    assert json.loads(out["cyclonedx"])["specVersion"] == "1.6"
    assert out["html"].lstrip().startswith("<!doctype html>")
    assert "weights.size-mismatch" in out["markdown"]


def test_diff_compares_versions_on_the_server_and_paths(server, model, run):
    server.audit(sound(), model=model)
    second = server.audit(sound(start=9), model=model)
    done = run("diff", f"{model}@1", f"{model}@2", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)) == (
        0,
        server.get(f"/audits/{second['id']}/diff", basis="values"),
    )
    assert "1 of 1 tensor changed" in run("diff", "good", f"{model}@2").stdout
    absent = run("diff", f"{model}@1", f"{model}@9")
    assert (absent.returncode, f"no finished audit of {model}@9" in absent.stderr) == (2, True)


def test_an_unchanged_model_is_not_sent_or_analysed_again(server, model, upload, tmp_path):
    write_files(tmp_path / "large", tensors(weight=noise(model, 2**20)))
    sent = []
    for _ in range(2):
        with Relay(server.port) as relay:
            assert upload("large", "--url", relay.url).returncode == 0
        sent.append(relay.sent)
    assert (sent[0] > 2**22, sent[1] < 100_000) == (True, True)
    assert [audit["analysis_reused"] for audit in history(server, model)] == [True, False]


@pytest.mark.slow
def test_a_reply_lost_in_a_restart_gives_exactly_one_audit(server, model, upload):
    killed = Event()

    def kill():
        server.stop(signal.SIGKILL)
        killed.set()

    with Relay(server.port, lose=b"POST /api/v1/audits", on_loss=kill) as relay, ThreadPoolExecutor() as pool:
        client = pool.submit(upload, "good", "--url", relay.url, "--timeout", "120")
        assert killed.wait(60)
        server.start()
        done = client.result()
    assert (done.returncode, "Trying again" in done.stderr) == (0, True)
    assert [audit["version"] for audit in history(server, model)] == ["1"]


@pytest.mark.slow
def test_with_no_worker_no_wait_exits_0_and_a_timeout_2(tmp_path):
    write_files(tmp_path / "cut", cut())
    # With a broker set the web process audits nothing, and no worker is started.
    idle = Service(tmp_path, broker_url=f"redis+socket://{tmp_path}/absent")
    assert idle.run("migrate").returncode == 0
    with idle:
        settings = {"cwd": tmp_path, "WEIGHBRIDGE_URL": idle.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}
        upload = partial(weighbridge, "upload", "cut", "--model", "m", **settings)
        link, document = upload("--no-wait"), upload("--no-wait", "--format", "json")
        late = upload("--timeout", "0.5")
        third, second, first = history(idle, "m")
    assert (link.returncode, link.stdout) == (0, f"{first['url']}\n")
    queued = json.loads(document.stdout)
    assert (document.returncode, queued["verdict"], queued["audit"]["id"]) == (0, None, second["id"])
    assert (late.returncode, f"still queued after 0.5 s: {third['url']}" in late.stderr) == (2, True)


def test_the_change_since_the_baseline_is_by_values(upload, tmp_path):
    upload(write_files(tmp_path / "first", saved(weights())))
    done = upload(write_files(tmp_path / "second", saved(nudged(weights(), "layer2.weight", 0.1))))
    assert "worst is layer2, 10%" in " ".join(done.stdout.split())
