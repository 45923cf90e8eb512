"""Every operation against the reference, and the kernels as the real compiler sees them."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, neox


@pytest.mark.parametrize("reverse", ["0", "1"])
def test_every_operation_conforms_in_every_precision(reverse):
    report = neox("selftest", "--device", "cuda", env={"NEOX_SIM_REVERSE": reverse}).stdout
    assert {*re.findall(r"^Simulated GPU.* (\w+) \(errors", report, re.MULTILINE)} == {
        "float32",
        "bfloat16",
        "float16",
    }
    assert report.endswith(" passed, 0 failed\n")


def test_a_bias_is_added_apart_if_the_library_will_not_fuse_it():
    arguments = ("selftest", "--device", "cuda", "--only", "linear")
    neox(*arguments, env={"NEOX_SIM_NO_BIAS_EPILOGUE": "1"})


def test_the_selftest_goes_on_past_a_failure():
    arguments = ("selftest", "--device", "cuda", "--only", "linear, one")
    report = neox(*arguments, env={"NEOX_SIM_NO_ALGORITHM": "1"}, status=1).stdout
    assert "cuBLASLt has no way to multiply float16 matrices" in report
    assert report.endswith("0 passed, 9 failed\n")


def resource_usage(source):
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    nvcc = os.environ.get("NVCC") or shutil.which("nvcc") or f"{home}/bin/nvcc"
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90)]
    command = [nvcc, "-std=c++17", "-O3", "-Ineox", *targets, "-Xptxas", "-v", "-fatbin"]
    command += ["-o", os.devnull, source]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr


def test_no_kernel_spills_registers_or_uses_the_stack():
    sources = sorted(ROOT.glob("neox/backend/cuda/kernels/*.cu"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        report = "".join(pool.map(resource_usage, sources))
    kernels = re.findall(r"entry function '(\w+)' for '(sm_\d+)'\n.*\n\s*(.*)", report)
    assert len(kernels) == report.count("entry function") >= 2 * len(sources)
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert [kernel for kernel in kernels if kernel[2] != clean] == []
