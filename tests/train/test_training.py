"""What a run computes, logs and refuses."""

import json
import math

import numpy as np
import pytest
from training import DROPOUT, assert_same_bits


def test_loss_falls_from_that_of_a_uniform_guess(new_run):
    run = new_run(train_iters=60)
    run.train()
    assert run.curve()[0] == pytest.approx(math.log(512), abs=0.1)
    assert run.metrics("test")[0]["loss"] < 2.8


def test_metrics_have_the_promised_fields(new_run):
    run = new_run(train_iters=7)
    run.train()
    lines = [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    order = [("train", step) for step in range(1, 6)] + [("validation", 5)]
    order += [("train", 6), ("train", 7), ("validation", 7), ("test", 7)]
    assert [(line["event"], line["step"]) for line in lines] == order
    assert list(lines[0]) == ["event", "step", "loss", "lr", "grad_norm", "tokens_per_sec"]
    assert list(lines[-1]) == ["event", "step", "loss", "samples", "tokens"]


def test_an_evaluation_consumes_eval_iters_global_batches(new_run):
    run = new_run(gradient_accumulation_steps=4, eval_iters=3, train_iters=5)
    run.train()
    counts = [(line["samples"], line["tokens"]) for line in run.metrics() if "samples" in line]
    assert counts == [(12, 480), (12, 480)]


def test_evaluation_has_no_dropout_and_new_samples_each_time(new_run):
    frozen = {"optimizer": {"type": "Adam", "params": {"lr": 1e-30}}}
    plain, dropped = new_run(**frozen), new_run(**frozen, **DROPOUT)
    plain.train()
    dropped.train()
    losses = [line["loss"] for line in plain.metrics("validation")]
    assert losses == [line["loss"] for line in dropped.metrics("validation")]
    assert len(set(losses)) == 4
    assert (plain.curve() != dropped.curve()).all()


@pytest.mark.parametrize("parallel", [False, True])
def test_cutting_the_batch_does_not_change_the_run(new_run, parallel):
    runs = [
        new_run(gradient_accumulation_steps=cuts, gpt_j_residual=parallel, **DROPOUT)
        for cuts in (1, 2, 4)
    ]
    for run in runs:
        run.train()
    for run in runs[1:]:
        np.testing.assert_allclose(run.curve(), runs[0].curve(), rtol=1e-5)
        np.testing.assert_allclose(run.curve("grad_norm"), runs[0].curve("grad_norm"), rtol=1e-4)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("chunk", [1, 2, 5])
def test_recomputing_activations_changes_no_bit(new_run, parallel, chunk):
    keys = {"num_layers": 5, "train_iters": 4, "gpt_j_residual": parallel} | DROPOUT
    kept = new_run(**keys)
    recomputed = new_run(checkpoint_activations=True, checkpoint_num_layers=chunk, **keys)
    kept.train()
    recomputed.train()
    assert_same_bits(kept, recomputed)


def test_thread_count_changes_no_bit_when_work_spans_many_tasks(new_run):
    keys = {"hidden_size": 192, "seq_length": 150, "max_position_embeddings": 150, "num_layers": 1}
    keys |= {"make_vocab_size_divisible_by": 7000, "pos_emb": "learned", "train_iters": 2}
    runs = [new_run(eval_iters=0, **keys, **DROPOUT) for _ in range(3)]
    for run, threads in zip(runs, (1, 2, 5), strict=True):
        run.train(threads=threads)
        assert_same_bits(run, runs[0])


def test_portable_kernels_follow_the_same_curve(new_run):
    best, portable = new_run(**DROPOUT), new_run(**DROPOUT)
    best.train()
    assert "portable kernels" in portable.train(env={"NEOX_CPU_KERNELS": "portable"})
    np.testing.assert_allclose(portable.curve(), best.curve(), rtol=1e-5)


def test_the_seed_changes_the_run(new_run):
    one, other = new_run(train_iters=1), new_run(train_iters=1, seed=5)
    one.train()
    other.train()
    assert one.curve()[0] != other.curve()[0]


@pytest.mark.parametrize(
    ("style", "decayed"),
    [
        ("constant", lambda done: 0.003),
        ("linear", lambda done: max(0.0005, 0.003 * (1 - done))),
        ("cosine", lambda done: 0.0005 + 0.0025 * (1 + math.cos(math.pi * done)) / 2),
        ("exponential", lambda done: 0.003 * math.exp(-0.693 * done)),
    ],
)
def test_schedules_warm_up_decay_and_then_stay(new_run, style, decayed):
    run = new_run(lr_decay_style=style, lr_decay_iters=14, warmup=0.25, min_lr=0.0005)
    run.train()
    warming = [0.003 * count / 3.5 for count in (1, 1, 2, 3)]
    decaying = [decayed(min(1, (count - 3.5) / 10.5)) for count in range(4, 20)]
    np.testing.assert_allclose(run.curve("lr"), warming + decaying, rtol=1e-12)


def test_a_warmup_shorter_than_a_step_does_not_overshoot(new_run):
    run = new_run(warmup=0.01, train_iters=3)
    run.train()
    assert run.curve("lr")[0] == 0.003


def test_a_diverged_run_skips_steps_and_then_stops(new_run):
    run = new_run(train_iters=80, checkpoint_factor=1, keep_last_n_checkpoints=1, eval_iters=0)
    printed = run.train(status=1, **{"optimizer.params.lr": 1e30})
    assert "has not been finite for 50 steps" in printed
    assert [line.get("skipped") for line in run.metrics()] == [None] + [True] * 50
    assert run.metrics()[-1]["grad_norm"] is None
    assert run.saved_steps() == []


def test_the_banner_tells_the_truth(new_run):
    printed = new_run(precision="bfloat16", device="auto", train_iters=2).train(
        threads=1, env={"NEOX_CPU_BF16": "off"}
    )
    assert "CPU, 1 thread," in printed
    assert "fp32 (bfloat16 was asked for" in printed
    assert "81,216 parameters" in printed
    assert "step 2/2 | loss" in printed and "tokens/s" in printed and "left" in printed


def test_cuda_is_refused_where_there_is_none(new_run):
    printed = new_run(device="cuda").train(status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "run.json:" in printed and "device is cuda" in printed


def test_a_run_too_large_for_memory_is_told_what_to_change(new_run):
    run = new_run(train_batch_size=4096, hidden_size=384, num_layers=4, train_iters=1)
    printed = run.train(status=2, seq_length=8192, max_position_embeddings=8192, eval_iters=0)
    assert "this run needs" in printed
    assert "lower train_micro_batch_size_per_gpu from 4,096" in printed
    assert "checkpoint_activations: true" in printed
    assert "the model itself is too large" in run.train(status=2, hidden_size=196608)


@pytest.mark.parametrize("key", ["save", "log_dir"])
def test_an_unwritable_folder_is_found_before_step_1(new_run, tmp_path, key):
    (tmp_path / "file").touch()
    printed = new_run(load=None, **{key: tmp_path / "file" / "folder"}).train(status=2)
    assert "run.json:" in printed and f": {key}: " in printed and "step 1" not in printed


def test_an_earlier_runs_metrics_are_set_aside(new_run):
    run = new_run(save=None, load=None, checkpoint_factor=None, train_iters=2)
    run.train()
    first = (run.folder / "metrics.jsonl").read_text()
    run.train()
    assert (run.folder / "metrics.1.jsonl").read_text() == first
    assert len(run.curve()) == 2
