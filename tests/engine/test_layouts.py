"""One config is one run, on any layout."""

import json

import numpy as np
import pytest
from harness import ROOT, neox
from layouts import MODELS, RICH_MODELS, assert_same_run, layout
from training import Run, assert_same_bits

pytestmark = pytest.mark.usefixtures("with_mpi")


@pytest.fixture(scope="module")
def references(tmp_path_factory, toy_corpus):
    folder = tmp_path_factory.mktemp("references")
    runs = {
        name: Run(folder / name, toy_corpus, extra_save_iters=[0], **MODELS[name])
        for name in MODELS
    }
    for run in runs.values():
        run.train()
        assert (run.curve("grad_norm") > 0.5).all(), "clipping must be at work"
        biases = [t for name, t in run.tensors().items() if name.endswith("linear2.bias")]
        assert all(bias.all() for bias in biases)
    return runs


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "name",
    [
        "dp2",
        "dp3",
        "dp2 zero1",
        "dp3 zero2",
        "dp2 zero3 offload",
        "dp3 zero3 live",
        "dp3 zero3 recompute2",
        "tp2",
        "tp4",
        "tp2 sp",
        "tp4 sp recompute",
        "pp2",
        "pp3 recompute",
        "pp4 micro6",
        "pp2 chunks3",
        "pp3 chunks2 micro3 recompute2",
        "tp2 pp2 dp2 zero1",
        "tp2 pp2 dp2 zero2 sp",
        "tp2 pp2 dp2 zero3 sp chunks2 recompute",
    ],
)
def test_a_layout_gives_the_run_of_one_process(new_run, references, model, name):
    run = new_run(extra_save_iters=[0], **MODELS[model] | layout(name))
    printed = run.train(threads=1)
    assert f"{run.keys['num_gpus']} ranks over MPI" in printed
    assert "warning" not in printed, "replicated tensors are compared at each save"
    assert_same_run(run, references[model])
    neox(
        "inspect_checkpoint",
        "--compare",
        *(r.save / "global_step0" for r in (run, references[model])),
    )


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("llama", "tp2 pp2 dp2 zero3 sp chunks3"),
        ("llama", "dp4 zero2 groups2 micro1"),
        ("opt", "tp2 pp2 dp2 zero3 sp recompute2"),
        ("opt", "tp4"),
        ("scaled", "tp2 pp3"),
        ("scaled", "dp6 zero3 groups3"),
        ("bare", "tp2 pp2 sp recompute"),
        ("bare", "dp4 zero1 groups2 micro3"),
        ("llama", "pp2 dp2 zero3 zb"),
        ("llama", "pp2 dp2 zero3 live zb"),
        ("opt", "tp2 pp3 sp zb"),
        ("scaled", "tp2 pp2 dp2 zero1 sp zb"),
        ("gemma", "tp2 pp2 sp zb"),
        ("gemma", "tp2 dp2 zero3 recompute2"),
        ("olmo", "tp2 pp2 sp recompute"),
        ("olmo", "tp2 pp2 zb"),
    ],
)
def test_the_model_family_gives_the_run_of_one_process(new_run, model, name):
    alone, split = new_run(**RICH_MODELS[model]), new_run(**RICH_MODELS[model], exit_interval=4)
    alone.train(threads=1)
    assert "warning" not in split.train(threads=1, **layout(name))
    split.train(threads=1)
    assert_same_run(split, alone)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_putting_off_the_weights_gradients_changes_no_bit(new_run, dropout):
    keys = MODELS["tied"] | {"hidden_dropout": dropout, "train_iters": 4, "eval_iters": 1}
    plain, deferring = (new_run(**keys | layout(name)) for name in ("pp3", "pp3 zb"))
    assert "1F1B" in plain.train(threads=1)
    assert "ZB-H1" in deferring.train(threads=1)
    assert_same_bits(plain, deferring)


def test_live_weights_change_no_bit_and_live_gradients_make_those_of_stage_1(new_run):
    keys = MODELS["tied"] | {"train_iters": 3, "eval_iters": 1}
    first, live = (new_run(**keys | layout(name)) for name in ("dp2 zero1", "dp2 zero3 live"))
    first.train(threads=1)
    assert "whole weights and gradients stay" in live.train(threads=1, exit_interval=2)
    released = {"zero_optimization.stage3_max_reuse_distance": 0}
    assert "whole gradients stay" in live.train(threads=1, **released)
    assert_same_bits(first, live)


def test_sequence_parallelism_without_dropout_and_without_leaks(new_run):
    keys = MODELS["untied"] | {"hidden_dropout": 0, "train_iters": 5}
    alone, split = new_run(**keys), new_run(**keys | layout("tp2 sp pp2"))
    alone.train()
    leaks = f"suppressions='{ROOT}/tests/support/mpi_leaks.txt':fast_unwind_on_malloc=0"
    split.train(threads=1, env={"LSAN_OPTIONS": leaks})
    assert_same_run(split, alone)


def test_pipelined_evaluation_does_not_run_accumulation_steps_times_too_many(new_run):
    run = new_run(**MODELS["tied"] | layout("pp2 dp2 micro1"), eval_iters=3, train_iters=1)
    run.train(threads=1)
    counts = [(line["samples"], line["tokens"]) for line in run.metrics() if "samples" in line]
    assert counts == [(3 * 12, 3 * 12 * 20)] * 2


@pytest.mark.parametrize("model", MODELS)
def test_a_run_moves_between_layouts_and_stays_on_its_curve(new_run, references, model):
    run = new_run(exit_interval=7, **MODELS[model])
    for name, reaches in (("tp2 pp2", 7), ("dp3 zero3", 14), ("", 20)):
        run.train(threads=1, **layout(name))
        assert run.saved_steps()[-1] == reaches
        neox("inspect_checkpoint", "--verify", run.save)
    assert_same_run(run, references[model])


@pytest.mark.parametrize("name", ["dp3", "tp2 pp2 dp2 zero3 sp"])
def test_a_resume_on_the_same_layout_changes_no_bit(new_run, name):
    keys = MODELS["tied"] | layout(name) | {"train_iters": 8}
    whole, parted = new_run(**keys), new_run(exit_interval=5, **keys)
    whole.train(threads=1)
    parted.train(threads=1)
    parted.train(threads=1)
    assert_same_bits(whole, parted)


def test_every_rank_writes_its_own_part_and_nothing_twice(new_run):
    run = new_run(train_iters=1, **MODELS["tied"] | layout("tp2 pp2 dp2"))
    run.train(threads=1)
    manifest = json.loads((run.save / "global_step1" / "manifest.json").read_text())
    pieces = [piece for tensor in manifest["tensors"].values() for piece in tensor["pieces"]]
    assert len({piece["file"] for piece in pieces}) == 2 * 8
    listing = json.loads(neox("inspect_checkpoint", "--json", run.save).stdout)
    assert sum(np.diff(piece["range"])[0] for piece in pieces) == 3 * listing["parameters"]


def test_stages_are_balanced_with_the_output_layer_counted(new_run):
    keys = MODELS["untied"] | layout("pp2") | {"num_layers": 8, "train_iters": 1, "eval_iters": 0}
    run = new_run(**keys, save=None, load=None)
    assert "with 5 + 3 blocks" in run.train(threads=1)
    assert "with 8 + 0 blocks" in run.train(threads=1, make_vocab_size_divisible_by=5000)


@pytest.mark.parametrize(
    ("name", "dtype", "shown"),
    [
        ("dp3", "bf16", "bfloat16"),
        ("dp2 zero1", "fp16", "float16"),
        ("dp6 zero3 groups3", "bfp16", "bfloat16"),
    ],
)
def test_gradients_can_be_reduced_in_16_bits(new_run, references, name, dtype, shown):
    keys = MODELS["tied"] | layout(name) | {"communication_data_type": dtype}
    run = new_run(**keys)
    printed = run.train(threads=1)
    assert f"gradients reduced in {shown}" in printed and "warning" not in printed
    assert_same_run(run, references["tied"], loss=1e-3, norm=1e-2)
    with pytest.raises(AssertionError):
        assert_same_run(run, references["tied"], loss=1e-7, norm=1e-6)


def test_16_bit_reductions_halve_the_planned_traffic_and_resume_bit_for_bit(new_run):
    keys = MODELS["tied"] | layout("dp2") | {"train_iters": 4}
    whole, parts = (new_run(communication_data_type="bf16", **keys) for _ in range(2))
    whole.train(threads=1)
    parts.train(threads=1, exit_interval=3)
    parts.train(threads=1)
    assert_same_bits(whole, parts)
    narrow, wide = (
        json.loads(neox("plan", run.config, "--json").stdout)["bytes_sent_per_step"]["data"]
        for run in (whole, new_run(**keys))
    )
    assert narrow == wide / 2
