import hashlib
import subprocess
import sys
import threading

import numpy as np
import pytest

from audit import cores, scan
from audit.analysis import analyse_model
from audit.cores import Work
from parsers.paths import find_models
from tests.auditing import analyses_of
from tests.parsers.safetensors.builders import write_index, write_model

LARGE = 2**30


@pytest.fixture
def use_cores(monkeypatch):
    return lambda count: monkeypatch.setattr(cores, "usable_cores", lambda: count)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder, rng, owners = tmp_path_factory.mktemp("shards"), np.random.default_rng(0), {}
    for shard in range(12):
        name = f"model-{shard + 1:05}-of-00012.safetensors"
        arrays = {
            f"layers.{shard}.fc{n}.{kind}": rng.normal(0, 20, shape).astype(dtype)
            for n, dtype in enumerate(("f4", "f2", "i1"))
            for kind, shape in (("weight", (700 + shard, 600)), ("bias", 700))
        }
        if shard == 4:
            arrays["layers.4.fc1.weight"][5, 5] = np.nan
        write_model(folder, arrays, name)
        owners |= dict.fromkeys(arrays, name)
    write_index(folder, owners)
    with (folder / "model-00008-of-00012.safetensors").open("r+b") as stream:
        stream.seek(2**17)
        stream.write(bytes(2**16))
    return folder


def test_an_analysis_is_the_same_on_any_number_of_cores_and_in_any_order(shards, use_cores, monkeypatch):
    use_cores(1)
    (alone,) = analyses_of(shards)
    assert {finding["rule"] for finding in alone["findings"]} == {"weights.nan", "weights.hole"}
    for file in alone["files"]:
        assert file["sha256"] == hashlib.sha256((shards / file["path"]).read_bytes()).hexdigest()
    monkeypatch.setattr(scan, "_JOB_BYTES", 1)
    use_cores(16)
    assert analyses_of(shards) == [alone]
    run = Work.run
    monkeypatch.setattr(Work, "run", lambda work, jobs: run(work, jobs[::-1]))
    assert analyses_of(shards) == [alone]


def test_progress_from_several_threads_only_rises_and_reaches_the_total(shards, use_cores):
    use_cores(4)
    heard = []
    for _, model in find_models([shards]):
        analyse_model(model, progress=lambda *progress: heard.append(progress))
    assert heard == sorted(heard)
    assert heard[-1] == (sum(tensor.nbytes for tensor in model.tensors),) * 2


def test_a_file_whose_hash_is_given_is_not_hashed_again(shards):
    for _, model in find_models([shards]):
        given = {file.path: "ab" * number for number, file in enumerate(model.files)}
        assert {file["path"]: file["sha256"] for file in scan.scan(model, given, given, None).files} == given
    assert "" in given.values()


UNDER_A_LIMIT = """
import time
from audit import cores, memory
cores.usable_cores = lambda: 16
memory.limit_memory(200 * 2**20)
def job():
    buffer = bytearray(16 * 2**20)
    time.sleep(0.02)
    return len(buffer)
print(len(cores.Work(2**30).run([job] * 16)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_work_that_fits_the_memory_limit_on_one_core_fits_it_on_many():
    assert subprocess.check_output([sys.executable, "-c", UNDER_A_LIMIT], text=True) == "16\n"


def test_as_many_jobs_run_at_once_as_there_are_cores(use_cores):
    use_cores(5)
    meeting = threading.Barrier(5, timeout=60)
    assert sorted(Work(LARGE).run([meeting.wait] * 5)) == [0, 1, 2, 3, 4]


def test_little_work_starts_no_thread(use_cores):
    use_cores(5)
    assert set(Work(1000).run([threading.current_thread] * 5)) == {threading.current_thread()}


def test_an_error_ends_the_other_jobs(use_cores):
    use_cores(2)
    work, started = Work(LARGE), threading.Event()

    def fail():
        started.wait()
        raise OSError("The disk is gone.")

    def endless():
        started.set()
        while True:
            work.advance(1)

    with pytest.raises(OSError, match="The disk is gone"):
        work.run([fail, endless])
