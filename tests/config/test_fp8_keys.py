"""The keys that ask for FP8, and those that cannot have it."""

import json

import pytest


@pytest.mark.parametrize(
    "keys",
    [
        {"precision": "fp8"},
        {"precision": "fp8", "bf16": {"enabled": True}},
        {"te_fp8_mha": True},
        {"te_fp8_mha": True, "precision": "bfloat16"},
        {"te_fp8_mha": True, "bf16": {"enabled": True}, "te_fp8_margin": 2},
    ],
)
def test_the_ways_to_ask_for_it(show, keys):
    shown = show(keys)
    assert json.loads(shown.stdout)["precision"] == "fp8" and not shown.stderr


def test_accelerate_asks_for_it(show, tmp_path):
    (tmp_path / "accelerate.yml").write_text("distributed_type: NO\nmixed_precision: fp8")
    shown = show({}, "accelerate.yml")
    assert json.loads(shown.stdout)["precision"] == "fp8"


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"communication_data_type": "fp8"}, "communication_data_type is fp8; gradients cannot"),
        ({"frozen_precision": "fp8"}, "frozen_precision is fp8; give one of"),
        ({"te_fp8_mha": True, "precision": "fp32"}, "te_fp8_mha is true; FP8 goes with bfloat16"),
        ({"te_fp8_mha": True, "fp16": {"enabled": True}}, "or remove fp16.enabled (run.json:1)"),
        ({"precision": "fp8", "fp16": {"enabled": True}}, "which asks for fp8"),
    ],
)
def test_refusals(show, keys, message):
    assert message in show(keys, status=2).stderr


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"te_fp8_format": "e4m3"}, "te_fp8_format"),
        ({"te_fp8_wgrad": False}, "te_fp8_wgrad"),
        ({"te_fp8_margin": 1}, "te_fp8_margin"),
        ({"precision": "fp8", "te_fp8_amax_history_len": 16}, "te_fp8_amax_history_len"),
        ({"precision": "fp8", "moe_num_experts": 2}, "the experts and their router do not"),
    ],
)
def test_what_it_leaves_alone_is_reported(show, keys, message):
    assert message in show(keys).stderr


def test_a_cpu_says_what_it_computes_in(new_run):
    printed = new_run(precision="fp8", train_iters=1, eval_iters=0).train(threads=1)
    assert "fp32 (fp8 was asked for, but a CPU computes in fp32 or bfloat16)" in printed
