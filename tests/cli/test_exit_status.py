"""Exit status 1 means that a model failed, and nothing else."""

import os
import signal
import subprocess

import pytest

from tests.audit.models import sample
from tests.auditing import write_files
from tests.cli.running import BIN, environment, weighbridge
from tests.every_format import files_in


@pytest.fixture
def broken(tmp_path):
    """Runs a command in an installation where importing `module` runs `source`."""
    sample(tmp_path / "good", "signs-mobile", "1")

    def run(module, source, *arguments):
        write_files(tmp_path / "site", {f"{module}.py": source.encode()})
        return weighbridge(*arguments, cwd=tmp_path, PYTHONPATH=tmp_path / "site")

    return run


@pytest.mark.parametrize(
    ("module", "source", "command", "words"),
    [
        ("click", "import lost", "--help", "No module named 'lost'"),
        ("numpy", "raise RuntimeError('wrong\\x1b CPU')", "check good", r"RuntimeError: wrong\x1b CPU"),
        ("numpy", "raise EOFError('marshal data too short')", "diff good good", "marshal data too short"),
        ("httpx", "import lost", "upload good --model m", "No module named 'lost'"),
        ("sqlalchemy", "raise SystemExit('unsupported')", "migrate", "unsupported"),
        ("sqlalchemy", "raise SystemExit(1)", "serve", ""),
        ("sqlalchemy", "import click; raise click.FileError('a.txt')", "token list", "a.txt"),
    ],
)
def test_a_broken_installation_exits_2_with_the_cause(broken, module, source, command, words):
    done = broken(module, source, *command.split())
    assert (done.returncode, words in done.stderr) == (2, True)


def test_exit_handlers_run_and_their_output_is_written(broken):
    done = broken("numpy", "import atexit; atexit.register(print, 'tidied'); import lost", "check", "good")
    assert (done.returncode, done.stdout) == (2, "tidied\n")


def test_a_model_that_could_not_be_audited_exits_2_unless_another_fails(broken, tmp_path):
    write_files(tmp_path / "onnx", files_in("onnx"))
    sample(tmp_path / "cut", "signs-mobile", "2")
    alone, both = (broken("onnx", "import lost", "check", "onnx", *more) for more in ([], ["cut"]))
    assert (alone.returncode, "No module named 'lost'" in alone.stderr) == (2, True)
    assert (both.returncode, "audit.failed" in both.stdout) == (1, True)


def test_the_traceback_is_shown_on_request(tmp_path):
    (tmp_path / "click.py").write_text("import lost")
    variables = environment(PYTHONPATH=tmp_path, WEIGHBRIDGE_LOG_LEVEL="debug")
    done = subprocess.run([BIN / "weighbridge"], env=variables, capture_output=True, text=True)
    assert (done.returncode, 'click.py", line 1' in done.stderr) == (2, True)


@pytest.mark.parametrize("module", ["click", "numpy"])
def test_an_interrupt_exits_130_at_the_start_and_at_work(broken, module):
    source = f"import signal as s; s.signal(s.SIGINT, s.default_int_handler); s.raise_signal({signal.SIGINT})"
    assert broken(module, source, "check", "good").returncode == 130


@pytest.mark.parametrize(
    ("command", "stream"), [("--help", "stdout"), ("check .", "stdout"), ("check absent", "stderr")]
)
def test_a_closed_pipe_exits_2(tmp_path, command, stream):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    folder = sample(tmp_path, "signs-mobile", "1")
    done = subprocess.run([BIN / "weighbridge", *command.split()], cwd=folder, env=environment(), **streams)
    os.close(writer)
    assert (done.returncode, done.stderr or b"") == (2, b"")


def test_output_that_cannot_be_written_exits_2():
    with open(os.devnull, "rb") as read_only:  # noqa: PTH123
        command = [BIN / "weighbridge", "rules", "graph.cycle"]
        done = subprocess.run(command, env=environment(), stdout=read_only, stderr=subprocess.PIPE)
    assert (done.returncode, b"Bad file descriptor" in done.stderr) == (2, True)


def test_completion_for_an_unknown_shell_exits_2():
    assert weighbridge(_WEIGHBRIDGE_COMPLETE="other_source").returncode == 2
