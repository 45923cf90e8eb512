"""The keys of a feature that is off change nothing, whatever they hold."""

import json

import pytest

IDLE = {"moe_router_type": "topk", "moe_top_k": 2, "moe_loss_coeff": 0.1, "mup_attn_temp": 2}
IDLE |= {"mup_rp_embedding_mult": 2, "mamba_use_bias_in_conv": False}
IDLE |= {"curriculum_learning": {"enabled": False, "min_difficulty": 8}}


@pytest.mark.parametrize(
    ("keys", "switch"),
    [
        ({"moe_top_k": 0}, {"moe_num_experts": 2}),
        ({"mamba_state_size": 0}, {"attention_config": ["mamba"]}),
        ({"mup_attn_temp": 0}, {"use_mup": True}),
        ({"te_fp8_format": "e5m2"}, {"te_fp8_mha": True}),
        ({"wandb_team": ["a"]}, {"use_wandb": True}),
        ({"gradient_noise_scale_n_batches": 1}, {"log_gradient_noise_scale": True}),
        ({"curriculum_learning.schedule_type": "custom"}, {"curriculum_learning.enabled": True}),
    ],
)
def test_a_bad_value_is_refused_only_if_the_feature_is_on(show, keys, switch):
    (key,) = keys
    shown = show(keys)
    assert shown.stdout == show({}).stdout and f"no effect here: {key}" in shown.stderr
    assert f"{key} is " in show(keys | switch, status=2).stderr


def test_false_turns_a_map_off_and_an_empty_name_is_none(show):
    plain = show({}).stdout
    for off in (False, "", []):
        assert show({"curriculum_learning": off}).stdout == plain
    assert "give a map of keys" in show({"curriculum_learning": True}, status=2).stderr
    assert json.loads(show({"use_wandb": True, "wandb_team": ""}).stdout)["wandb_team"] is None


def test_a_curriculum_that_is_off_may_hold_anything(show):
    strange = {"data_path": "x", "schedule_config": [1]}
    shown = show({"curriculum_learning": strange | {"enabled": False}})
    assert shown.stdout == show({}).stdout
    assert (
        "here: curriculum_learning.data_path, curriculum_learning.schedule_config" in shown.stderr
    )
    refusal = show({"curriculum_learning": strange | {"enabled": True}}, status=2).stderr
    assert "unknown key curriculum_learning.data_path" in refusal and "give a map" in refusal
    typos = {"curriculum_learning": {"enabeld": True}, "rope_scalling": {"factor": 2}}
    refusal = show(typos, status=2).stderr
    assert "mean curriculum_learning.enabled?" in refusal and "mean rope_scaling?" in refusal


def test_deepspeed_s_wandb_points_to_ours(show):
    assert "set use_wandb: true" in show({"wandb": {"enabled": True}}).stderr
    assert "use_wandb" not in show({"wandb": {"enabled": False}}).stderr


def test_they_do_not_set_a_config_apart_from_a_checkpoint(new_run):
    run = new_run(train_iters=2, eval_iters=0, exit_interval=1)
    run.train(threads=1)
    printed = run.train(threads=1, **IDLE)
    assert "resuming" in printed and "but was" not in printed
    assert all(key in printed for key in IDLE)
