"""Several simulated GPUs, a process each, over the stand-in for NCCL."""

import json
import re

import numpy as np
import pytest
from cuda_sim.builds import build_mutant, needs_nccl
from layouts import MODELS, assert_same_run, layout
from training import Run, assert_same_bits

pytestmark = needs_nccl

GPU = {
    "device": "cuda",
    "cudnn_attention": False,
    "num_layers": 3,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "ffn_hidden_size": 38,
    "seq_length": 6,
    "train_batch_size": 4,
    "train_micro_batch_size_per_gpu": 1,
    "train_iters": 3,
    "eval_iters": 1,
}


def keys_for(name, model="tied", **changes):
    return MODELS[model] | GPU | layout(name) | changes


def train(run, status=0, **settings):
    """With a GPU for each rank. Each of the settings is the end of a NEOX_SIM_ variable's name."""
    settings = {"GPUS": run.keys.get("num_gpus", 1)} | settings
    return run.train(status, 1, {f"NEOX_SIM_{name}": str(v) for name, v in settings.items()})


@pytest.fixture(scope="module")
def references(tmp_path_factory, toy_corpus):
    folder = tmp_path_factory.mktemp("references")
    runs = {model: Run(folder / model, toy_corpus, **keys_for("", model)) for model in MODELS}
    for run in runs.values():
        train(run)
    return runs


@pytest.mark.parametrize(
    "name, model",
    [
        ("dp2", "untied"),
        ("dp2 zero1", "tied"),
        ("dp2 zero2", "untied"),
        ("tp2", "tied"),
        ("tp2 sp recompute", "untied"),
        ("pp3", "tied"),
        ("pp2 chunks2", "untied"),
        ("pp2 zb", "untied"),
        ("tp2 pp2 dp2 zero3 sp", "tied"),
    ],
)
def test_a_layout_gives_the_run_of_one_gpu(new_run, references, name, model):
    run = new_run(**keys_for(name, model))
    printed = train(run)
    assert f"{run.keys['num_gpus']} ranks over NCCL" in printed
    assert "warning" not in printed, "replicated tensors are compared at each save"
    assert_same_run(run, references[model])


@pytest.mark.parametrize(
    "name, precision, cudnn",
    [("tp2 pp2 sp", "bfloat16", True), ("tp2 dp2 zero3", "fp16", False)],
)
def test_16_bits_stay_within_two_percent(new_run, name, precision, cudnn):
    keys = {"cudnn_attention": cudnn, "attention_dropout": 0, "fp16": {"initial_scale_power": 8}}
    alone = new_run(**keys_for("", **keys | {"cudnn_attention": False}))
    run = new_run(**keys_for(name, precision=precision, **keys))
    train(alone)
    printed = train(run, REVERSE=1, COUNTS=run.folder / "counts.json")
    assert "warning" not in printed
    assert ("cuDNN" in (run.folder / "counts.json").read_text()) == cudnn
    assert_same_run(run, alone, loss=0.02, norm=0.02)


@pytest.mark.parametrize("name", ["dp2", "dp4 zero2 groups2"])
def test_gradients_can_be_reduced_in_16_bits(new_run, references, name):
    run = new_run(**keys_for(name, communication_data_type="bf16"))
    assert "gradients reduced in bfloat16" in train(run)
    assert_same_run(run, references["tied"], loss=1e-3, norm=1e-2)
    with pytest.raises(AssertionError):
        assert_same_run(run, references["tied"], loss=1e-7, norm=1e-6)


def test_an_overflow_is_skipped_by_every_rank(new_run):
    scaling = {"initial_scale_power": 21, "hysteresis": 1}
    keys = {"precision": "fp16", "fp16": scaling, "train_iters": 8, "eval_iters": 0}
    keys |= {"extra_save_iters": [0, 1]}
    alone, run = (new_run(**keys_for(name, **keys)) for name in ("", "pp2 dp2 zero1"))
    train(alone)
    assert "replica" not in train(run)
    skipped = ["skipped" in line for line in run.metrics("train")]
    assert skipped[0] and not any(skipped[-2:])
    start, end = run.tensors(0), run.tensors(1)
    assert start and all(start[name].tobytes() == end[name].tobytes() for name in start)
    assert list(run.curve("loss_scale")) == list(alone.curve("loss_scale"))
    np.testing.assert_allclose(run.curve(), alone.curve(), rtol=0.02)


def device_mebibytes(printed):
    number, unit = re.search(r"^  memory +([\d.]+) (\w+)", printed, re.MULTILINE).groups()
    return float(number) * {"KiB": 1 / 1024, "MiB": 1}[unit]


@pytest.mark.parametrize("precision", ["fp32", "bfloat16"])
@pytest.mark.parametrize("name", ["", "dp2 zero3"])
def test_offload_saves_memory_and_changes_no_bit_even_across_a_resume(new_run, name, precision):
    keys = {"precision": precision, "eval_iters": 0, "train_batch_size": 2}
    plain = new_run(**keys_for(name, **keys))
    offloaded = new_run(**keys_for(f"{name} offload", exit_interval=2, **keys))
    assert device_mebibytes(train(offloaded)) < device_mebibytes(train(plain))
    assert "resuming from" in train(offloaded)
    assert_same_bits(offloaded, plain)


def test_a_step_waits_once_and_never_allocates(new_run):
    def counts(steps):
        run = new_run(**keys_for("pp2 dp2 zero3 offload", train_iters=steps, eval_iters=0))
        train(run, COUNTS=run.folder / "counts.json")
        return json.loads((run.folder / "counts.json").read_text())

    before, after = counts(1), counts(2)
    step = {event: after[event] - before[event] for event in after if after[event] != before[event]}
    assert step.pop("synchronize") == step.pop("poll") == 1
    assert step.keys() == {"pinned copy", "kernel launch", "cuBLASLt matmul", "NCCL call"}
    assert after["NCCL finalize"] == 5  # all but the groups of tensor ranks and copies, of one each


@pytest.mark.parametrize("name", ["tp2 dp2 zero2 sp", "pp2"])
def test_nccl_takes_all_its_memory_before_the_check_that_the_run_fits(new_run, name):
    keys = keys_for(name, train_iters=1)
    roomy = new_run(**keys)
    train(roomy, COUNTS=roomy.folder / "counts.json")
    algorithms = json.loads((roomy.folder / "counts.json").read_text())["NCCL algorithm"]
    assert algorithms >= 2
    # Beside NCCL there is just cuBLASLt's workspace, and what is held back for the libraries' code.
    memory = {"NCCL_MIB": 256, "FREE_MIB": algorithms * 256 + 32 + 256}
    assert re.search("this run needs .* but 0 B is free", train(new_run(**keys), 2, **memory))


def test_live_weights_give_way_when_memory_is_short_and_no_bit_changes(new_run):
    keys = keys_for("dp2 zero3 live", num_layers=8, ffn_hidden_size=30, train_iters=2, eval_iters=0)
    roomy, short = new_run(**keys), new_run(**keys)
    printed = train(roomy)
    assert "whole weights and gradients stay" in printed and 0.9 < device_mebibytes(printed) < 1
    released = train(short, FREE_MIB=32 + 256 + 1)
    assert "whole gradients stay" in released
    assert device_mebibytes(released) < device_mebibytes(printed)
    assert_same_bits(roomy, short)


def test_without_num_gpus_each_gpu_gets_a_rank(new_run):
    assert "2 ranks over NCCL" in train(new_run(**keys_for("", num_gpus=None)), GPUS=2)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"GPUS": 1}, "2 ranks are on a machine with 1 GPU, and each needs its own"),
        ({"HIDE": "nccl"}, r"several GPUs need NCCL.*libnccl\.so\.2.*LD_LIBRARY_PATH"),
    ],
)
def test_what_is_missing_is_one_error(new_run, settings, message):
    printed = train(new_run(**keys_for("dp2")), 2, **settings)
    (error,) = re.findall(r"^error: .*", printed, re.MULTILINE)
    assert re.search(message, error)


def test_two_ranks_that_are_given_the_same_gpu_are_refused(new_run):
    printed = new_run(**keys_for("dp2")).train(1, env={"SLURM_STEP_GPUS": "0"})
    assert "NCCL failed while connecting the ranks: invalid usage" in printed
    assert printed.count("--gpu-bind=none") == 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"FAIL_NCCL": 18}, "NCCL failed while waiting for the other ranks: remote process exited"),
        ({"FAIL_LAUNCH": 200}, "the GPU failed while running: an illegal memory access"),
    ],
)
def test_a_failure_in_a_step_ends_the_job(new_run, settings, message):
    run = new_run(**keys_for("dp2", train_iters=9))
    printed = train(run, 1, **settings)
    assert message in printed and "simulator:" not in printed
    assert 0 < len(run.curve()) < 9
    assert run.saved_steps() == []


def use_mutant(monkeypatch, folder, old, new):
    monkeypatch.setattr("harness.NEOX", build_mutant(folder, "comm/nccl_transport.c", old, new))


TRANSFER = "check(nccl, enqueue_transfer(nccl, nccl->communicators[group], &transfers[i]), action)"
MISUSES = {
    "ungrouped sends": (
        (TRANSFER, f"nccl->library.ncclGroupEnd(), {TRANSFER}, nccl->library.ncclGroupStart()"),
        r"deadlock: rank \d waits to send to rank \d, in a transfer",
    ),
    "counts that differ": (
        ("ncclSend(address, count,", "ncclSend(address, count + 1,"),
        r"is in a transfer of 1 elements .* but rank \d is in a transfer of 2 elements",
    ),
    "another rank's share": (
        ("group.rank * share", "0"),
        r"requires apart \|\| in_place",
    ),
}


@pytest.mark.parametrize("name", MISUSES)
def test_the_stand_in_reports(new_run, monkeypatch, tmp_path, name):
    mutation, symptom = MISUSES[name]
    use_mutant(monkeypatch, tmp_path, *mutation)
    run = new_run(**keys_for("dp2 zero1" if "share" in name else "pp2"))
    assert re.search(symptom, train(run, 1, TIMEOUT=2 if "deadlock" in symptom else 30))


@pytest.mark.parametrize(
    "wait, instead",
    [
        ("await(nccl, nccl->computed, nccl->stream);", ""),
        ("wait_for(transport, start(transport, collective));", "start(transport, collective);"),
        ("await(nccl, nccl->finished[ticket % RING_LENGTH], nccl->cuda->stream);", ";"),
    ],
    ids=["for the computation", "for a collective", "for a ticket"],
)
def test_a_dropped_wait_gives_another_run(
    new_run, references, monkeypatch, tmp_path, wait, instead
):
    use_mutant(monkeypatch, tmp_path, wait, instead)
    run = new_run(**keys_for("dp2 zero1"))
    train(run)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_run(run, references["tied"])


@pytest.mark.parametrize(
    "name, file, wait",
    [
        ("tp2", "model/layers/stream.c", "comm_wait(context->model->settings.comm, ticket);"),
        ("dp2 zero1", "engine/zero.c", "comm_wait(zero_comm(zero), now.of[i]->gathering);"),
        ("pp2 chunks2", "engine/executor.c", "instruction->kind != INSTRUCTION_WEIGHT_GRADIENTS"),
    ],
)
def test_each_overlap_needs_its_wait(new_run, references, monkeypatch, tmp_path, name, file, wait):
    monkeypatch.setattr(
        "harness.NEOX", build_mutant(tmp_path, file, wait, ";" if ";" in wait else "0")
    )
    run = new_run(**keys_for(name, save=None, load=None))
    train(run)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_run(run, references["tied"])
