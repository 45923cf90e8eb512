"""Whatever is wrong with the GPU is said in plain words."""

import re

import pytest

GPU = {"device": "cuda", "cudnn_attention": False, "train_iters": 2, "eval_iters": 0}
ABSENCES = [
    ({"NEOX_SIM_DRIVER": "0"}, "there is no NVIDIA driver"),
    ({"NEOX_SIM_DRIVER": "11040"}, "the NVIDIA driver supports CUDA 11.4, but"),
    ({"NEOX_SIM_NO_DEVICE": "1"}, "the NVIDIA driver finds no GPU"),
    ({"CUDA_VISIBLE_DEVICES": ""}, "no GPU is visible: CUDA_VISIBLE_DEVICES is ''"),
    ({"NEOX_SIM_ARCHITECTURE": "75"}, "the Simulated GPU has compute capability 7.5"),
]


@pytest.fixture(autouse=True)
def every_device_is_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize("env, reason", ABSENCES)
def test_without_a_gpu_cuda_refuses_and_auto_takes_the_cpu(new_run, env, reason):
    run = new_run(**GPU)
    assert f"device is cuda, but {reason}" in run.train(status=2, env=env)
    assert f"running on the CPU, because {reason}" in run.train(env=env, device="auto", threads=1)


def test_auto_takes_the_gpu(new_run):
    assert "device     Simulated GPU, sm_90" in new_run(**GPU).train(device="auto")


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_missing_library_is_named(new_run, device):
    printed = new_run(**GPU).train(status=2, device=device, env={"NEOX_SIM_HIDE": "cublasLt"})
    assert re.search(r"needs cuBLASLt.*libcublasLt\.so\.\d+.*LD_LIBRARY_PATH", printed)


def test_a_full_gpu_is_not_reported_as_an_uninitialized_library(new_run):
    printed = new_run(**GPU).train(status=2, env={"NEOX_SIM_FREE_MIB": "40"})
    assert re.search(r"only 40\S* MiB is free on the GPU.*nvidia-smi", printed)
    assert "initialized" not in printed


@pytest.mark.parametrize(
    "changes, keys",
    [
        (
            {"train_batch_size": 4096},
            ["train_micro_batch_size_per_gpu", "checkpoint_activations", "seq_length"],
        ),
        ({"hidden_size": 3072}, ["num_layers", "hidden_size"]),
    ],
)
def test_too_little_memory_gives_needed_free_and_keys(new_run, changes, keys):
    printed = new_run(**GPU | changes).train(status=2, env={"NEOX_SIM_TOTAL_MIB": "400"})
    assert re.search(r"this run needs [\d.]+ [MG]iB .* but 112\S* MiB is free", printed)
    assert [key for key in keys if key not in printed] == []


@pytest.mark.parametrize("graphs", [False, True])
def test_a_kernel_that_faults_stops_the_run_and_nothing_is_saved(new_run, graphs):
    run = new_run(**GPU | {"train_iters": 9, "cuda_graphs": graphs})
    printed = run.train(status=1, env={"NEOX_SIM_FAIL_LAUNCH": "200"})
    assert "the GPU failed while running: an illegal memory access" in printed
    assert 0 < len(run.curve()) < 9
    assert run.saved_steps() == []
