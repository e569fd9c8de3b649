"""The manual's commands are run as they are written."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from audit.policy import parse_policy
from audit.rules.catalogue import RULES
from cli.rules import markdown_table
from tests.audit.models import sample
from tests.cli.actions import ACTION, run_action
from tests.cli.running import environment, weighbridge
from tests.programs import program
from tests.servers import ADMIN_TOKEN, Service, eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The tests' own environment stands in for the one that make would set up.
MAKE = [f"VENV={sys.prefix}", *(f"--assume-old={sys.prefix}/{name}" for name in (".run", ".test"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("docs")) as service:
        yield service


@pytest.fixture
def shell(server, tmp_path):
    """Runs a script in a repository that holds the models of the examples."""
    sample(tmp_path / "models", "signs-server", "2")
    sample(tmp_path / "released", "signs-server", "1")
    sample(tmp_path / "mobile", "signs-mobile", "1")
    sample(tmp_path / "cut", "signs-mobile", "2")

    def run(script, status=0, **variables):
        settings = {"WEIGHBRIDGE_URL": server.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN} | variables
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment(**settings), capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    "script",
    [
        block
        for page in ("docs/ci.md", "docs/comparing.md")
        for block in blocks(page, "sh")
        if not block.startswith("pip install")
    ],
    ids=lambda script: script.split("\n")[0][:40],
)
def test_each_example_succeeds(shell, script):
    output = shell(script + "complete -p weighbridge" if "COMPLETE" in script else script)
    assert re.match("PASS|DIFF|complete", output)


def test_the_example_of_promoting_ends_with_a_verified_folder(shell, tmp_path):
    shell(blocks("docs/promoting.md", "sh")[0])
    assert sorted(path.name for path in (tmp_path / "deployed").iterdir()) == ["model.sig", "signs.onnx"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """What `make run` printed, and the folder that has its data."""
    assert "make run\n" in blocks("README.md", "sh")
    folder = tmp_path_factory.mktemp("demo")
    output = folder / "output"
    command = [program("make"), "run", *MAKE, "ARGS=--port 0"]
    with output.open("w") as stream:
        variables = environment(WEIGHBRIDGE_DATA_DIR=folder / "weighbridge-data")
        make = subprocess.Popen(command, cwd=ROOT, env=variables, stdout=stream, process_group=0)
    try:
        eventually(lambda: "token create" in output.read_text())
        yield output.read_text(), folder
    finally:
        os.killpg(make.pid, signal.SIGTERM)
        make.wait(60)


def test_make_run_serves_the_demo_and_prints_a_curl_line_that_works(demo):
    line = re.search(r"curl .*\n", demo[0])[0]
    reply = subprocess.run([program("curl"), *shlex.split(line)[1:]], capture_output=True, env=environment())
    assert b'"verdict":"pass"' in reply.stdout.replace(b" ", b"")


def test_the_readme_can_be_pasted_from_top_to_bottom_beside_the_demo(demo):
    printed, folder = demo
    (folder / ".venv").symlink_to(sys.prefix)
    script = [re.search(r"export .*\n", printed)[0]]
    script += [block for block in blocks("README.md", "sh") if not block.startswith("make")]
    script += [f"python -c {shlex.quote(block)}\n" for block in blocks("README.md", "python")]
    command = ["bash", "-e", "-c", "".join(script)]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "signed as signs@1.0" in done.stdout


def test_make_test_runs_the_tests():
    assert "make test\n" in blocks("README.md", "sh")
    command = [program("make"), "test", *MAKE, "ARGS=-n 0 -p no:cacheprovider tests/cli/test_pipelines.py"]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0
    assert " passed in " in done.stdout


def test_the_readme_shows_what_check_prints(demo):
    samples = demo[1] / "weighbridge-data/samples"
    done = weighbridge("check", "signs-mobile-2/signs.param", cwd=samples, COLUMNS=100)
    assert blocks("README.md", "text") == [done.stdout]


def test_the_help_shows_the_whole_summary_of_each_command():
    commands = weighbridge("--help", COLUMNS=80).stdout.partition("Commands:")[2]
    assert "worker" in commands
    assert "..." not in commands


def test_a_diff_shortens_a_new_finding_at_its_end(shell):
    (line,) = re.findall("^new .*", shell("weighbridge diff mobile cut", COLUMNS=100), re.M)
    assert re.fullmatch(r"new +error weights.size-mismatch: The weight of conv3 needs 36,868 .*\.\.\.", line)


def test_the_gitlab_and_jenkins_jobs_write_the_report_that_they_publish(shell, tmp_path):
    job = yaml.safe_load(blocks("docs/ci.md", "yaml")[1])["audit-model"]
    assert job["before_script"] == blocks("docs/ci.md", "sh")[1].splitlines()
    (stage,) = blocks("docs/ci.md", "groovy")
    for script, report in (
        ("\n".join(job["script"]), job["artifacts"]["reports"]["junit"]),
        (re.search("sh '(.*)'", stage)[1], re.search("junit '(.*)'", stage)[1]),
    ):
        shell(script)
        assert "<testsuites" in (tmp_path / report).read_text()
        (tmp_path / report).unlink()


def documented_workflow():
    return yaml.safe_load(blocks("docs/ci.md", "yaml")[0])


@pytest.fixture
def action(shell, server, tmp_path):
    """Runs the action with the documented inputs, and gives its outputs and what it printed."""

    def run(status=0, context=None, layout="bin", **changes):
        given = documented_workflow()["jobs"]["audit"]["steps"][1]["with"]
        given |= {"url": server.url, "token": ADMIN_TOKEN} | changes
        return run_action(shell, tmp_path / "runner", given, context or {}, layout, status)

    return run


@pytest.mark.parametrize(
    ("changes", "status", "verdict"),
    [({}, 0, "pass"), ({"model": "", "path": "models\ncut\n", "layout": "Scripts"}, 1, "fail")],
)
def test_the_action_audits_with_the_documented_inputs(action, tmp_path, changes, status, verdict):
    assert action(status, **changes)[0] == {"verdict": verdict}
    assert (tmp_path / "report.sarif").stat().st_size


@pytest.mark.parametrize(
    ("context", "status"),
    [
        ({"github.event.pull_request.head.repo.full_name": "fork/r"}, 0),
        ({"github.actor": "dependabot[bot]"}, 0),
        ({"github.event.pull_request.head.repo.full_name": "o/r"}, 2),
        ({}, 2),
    ],
)
def test_without_a_token_the_action_runs_check_only_where_github_gives_no_secrets(action, context, status):
    outputs, printed = action(status, context, token="", branch="b")
    assert (outputs, "::notice" in printed) == (({}, False) if status else ({"verdict": "pass"}, True))


def test_the_action_passes_on_the_branch_and_whether_it_is_a_pull_request(action, server):
    action(model="given", branch="a b", **{"pull-request": "true"})
    (audit,) = server.get("/audits", model="given")["items"]
    assert (audit["branch"], audit["pull_request"]) == ("a b", True)
    assert "must be true or false" in action(2, **{"pull-request": "yes"})[1]


def test_the_action_excludes_files_and_installs_the_extras_that_its_paths_need(action, tmp_path):
    installed = tmp_path / "runner/python/installed"
    assert action(model="", path="models\ncut", exclude="*.param\n*.bin\n")[0] == {"verdict": "pass"}
    assert installed.read_text() == "slim\n"
    # The absent path ends the command before anything is downloaded.
    action(2, model="", path="absent\nhf://a/b\nmodels:/a/1")
    assert installed.read_text() == "slim[hf,mlflow,s3]\n"


def test_the_action_passes_on_each_target_so_that_an_unknown_one_gives_no_verdict(action):
    assert action(2, model="", target="onnxruntime@1.17\nonnxruntime@1.2\n")[0] == {}


def test_the_documented_workflow_has_the_permissions_that_upload_sarif_needs():
    needed = {"actions": "read", "contents": "read", "security-events": "write"}
    assert documented_workflow()["jobs"]["audit"]["permissions"] == needed


def test_actionlint_accepts_the_documented_workflow_and_the_actions_steps(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / "action.yml").write_text((ROOT / "action.yml").read_text())
    workflow = blocks("docs/ci.md", "yaml")[0].replace("OWNER/weighbridge@main", "./")
    # actionlint reads the steps of workflows only, so the action's are given to it as one.
    steps = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}},
        "jobs": {"audit": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    for text, status in ((workflow, 0), (workflow.replace("path: ", "paths: "), 1), (yaml.dump(steps), 0)):
        (tmp_path / ".github/workflows/models.yml").write_text(text)
        done = subprocess.run([program("actionlint")], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr


@pytest.mark.parametrize(("changed", "status"), [("mobile/signs.bin", 0), ("cut/signs.bin", 1)])
def test_the_pre_commit_hook_audits_the_model_of_a_changed_file(shell, changed, status):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert yaml.safe_load(blocks("docs/ci.md", "yaml")[2])["repos"][0]["hooks"] == [{"id": hook["id"]}]
    assert re.search(hook["files"], changed)
    assert "signs.param" in shell(f"{hook['entry']} {changed}", status)


def test_the_documented_policy_is_valid():
    assert parse_policy(blocks("docs/policy.md", "toml")[0], "example").max_ir_version == 9


def test_the_table_of_rules_is_current():
    assert (ROOT / "docs/rules.md").read_text().endswith(markdown_table(list(RULES.values())))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_no_example_has_run_into_the_text_around_it():
    texts = [(page.name, token.content) for page in PAGES for token in MarkdownIt().parse(page.read_text())]
    assert [(name, text) for name, text in texts if "```" in text] == []


def test_every_link_between_pages_leads_to_a_file_and_a_heading():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    broken = [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
