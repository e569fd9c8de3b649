"""Asks the ncnn runtime about models, each in a process of its own, since a bad one can crash it."""

import json
import os
import subprocess
import sys


def ask(jobs):
    """A job has `param`, and may have `bin`, `feed` (blob to shape) and `read` (blobs to get values of).

    An answer has `param` and `bin` (whether each loaded), `shapes` and `values`; it is None after a crash.
    """
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps(jobs, default=str),
        capture_output=True,
        text=True,
        check=True,
    )
    answers = dict(json.loads(line) for line in done.stdout.splitlines() if line.startswith("["))
    return [answers.get(index) for index in range(len(jobs))]


def _answer(ncnn, np, job):
    net = ncnn.Net()
    net.opt.num_threads, net.opt.lightmode, net.opt.use_vulkan_compute = 1, False, False
    for option in ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, option, False)
    answer = {"param": net.load_param(job["param"]) == 0, "shapes": {}, "values": {}}
    answer["bin"] = answer["param"] and "bin" in job and net.load_model(job["bin"]) == 0
    if not answer["bin"]:
        return answer, net
    extractor = net.create_extractor()
    for name, shape in job.get("feed", {}).items():
        zeros = np.zeros(shape, np.float32)
        extractor.input(name, ncnn.Mat(zeros).clone())
    for name in job.get("read") or [blob.name for blob in net.blobs()]:
        status, mat = extractor.extract(name)
        if status == 0 and not mat.empty():
            sizes = {1: [mat.w], 2: [mat.h, mat.w], 3: [mat.c, mat.h, mat.w], 4: [mat.c, mat.d, mat.h, mat.w]}
            answer["shapes"][name] = sizes[mat.dims]
            if "read" in job:
                answer["values"][name] = np.array(mat).ravel().tolist()
    return answer, (net, extractor)


def _serve():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import resource
    import signal

    import ncnn
    import numpy as np

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for index, job in enumerate(json.load(sys.stdin)):
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            signal.alarm(120)
            answer, _alive = _answer(ncnn, np, job)
            print("\n" + json.dumps([index, answer]), flush=True)
        finally:
            os._exit(0)


if __name__ == "__main__":
    _serve()
