"""The CUDA back end with no GPU: NVRTC compiles its kernels, and tests/gpu/stand_in.cc runs them on the CPU."""

import ctypes.util
import os
import re
import subprocess
import sysconfig

import pytest
import xlalite
from support import ROOT, run_python, run_script

REPLAY = ROOT / "build/xlalite-replay"
STAND_IN = str(ROOT / "build/stand_in")
NVRTC = f"{sysconfig.get_path('purelib')}/nvidia/cuda_nvrtc/lib"
BOTH_GPUS = ["--compile-for=sm_80", "--compile-for=sm_90"]
PARTS = 4


def verdicts(libraries, *arguments):
    """On the clusters that are compiled for a GPU."""
    environment = os.environ | {"LD_LIBRARY_PATH": libraries}
    result = subprocess.run([REPLAY, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return [line for line in result.stdout.splitlines() if "stays with TensorFlow" not in line]


@pytest.fixture(params=range(PARTS))
def some_ops(request, tmp_path):
    """Options and a file. Half of the parts get programs for open sizes."""
    dumps = (ROOT / "tests/gpu/ops.dump").read_text().split("\nend\n")[:-1]
    path = tmp_path / "ops.dump"
    path.write_text("".join(f"{dump}\nend\n" for dump in dumps[request.param :: PARTS]))
    return [path, *["--open-sizes"] * (request.param in (1, 2))]


def test_ops_compile_with_nvrtc(some_ops):
    lines = verdicts(NVRTC, *BOTH_GPUS, *some_ops)
    assert len(lines) > 60
    assert all(re.search("compiles for sm_80 .* and for sm_90", line) for line in lines)


def test_ops_match_the_interpreter(some_ops):
    lines = verdicts(STAND_IN, "--gpu", "--runs=0", *some_ops)
    assert len(lines) > 60
    assert all(line.endswith("it agrees with the interpreter") for line in lines)


def test_no_kernel_of_the_benchmark_spills_registers():
    lines = verdicts(NVRTC, *BOTH_GPUS, "--scale=256", ROOT / "bench/fusion.dump")
    assert [re.findall(r"spill (\d+) bytes", line) for line in lines] == [["0", "0"]] * 8


def test_the_workloads_match_the_interpreter():
    lines = verdicts(STAND_IN, "--gpu", "--runs=0", ROOT / "bench/fusion.dump")
    assert [line.split(": ")[-1] for line in lines] == ["it agrees with the interpreter"] * 8


def test_the_benchmark_scales_and_times_a_workload():
    options = ["cross_entropy_grad", "--megabytes=1", "--runs=1", "--no-peers"]
    result = run_python(ROOT / "bench/gpu.py", REPLAY, *options, LD_LIBRARY_PATH=STAND_IN)
    assert re.search(r"^cross_entropy_grad +1\.0 +[\d.]+ +\d+% +[\d.]+x +\(it agrees", result.stdout, re.MULTILINE), (
        result
    )


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has a driver")
def test_the_flag_names_what_is_missing(tmp_path):
    with pytest.raises(ValueError, match=r"xlalite_gpu is set, but libcuda\.so\.1 cannot be loaded: NVIDIA's driver"):
        xlalite.enable(gpu=True)
    result = subprocess.run([REPLAY, "--gpu", tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode, "libcuda.so.1 cannot be loaded" in result.stderr) == (1, True)


def test_with_the_flag_ops_on_the_cpu_still_compile():
    script = """
        import support
        support.assert_all_compiled(support.compare(lambda x: x * x + x, support.normal(9), gpu=True))
    """
    run_script(script, LD_LIBRARY_PATH=STAND_IN)
