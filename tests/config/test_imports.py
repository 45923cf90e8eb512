"""Accelerate's and DeepSpeed's files among the configs."""

import json

import pytest
from harness import ROOT, neox
from layouts import MODELS, assert_same_run

BASE = {"num_layers": 4, "hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 32}
FSDP = "distributed_type: FSDP\nnum_processes: 8\nnum_machines: 2\nfsdp_config:\n  "
DEEPSPEED = "distributed_type: DEEPSPEED\ndeepspeed_config:\n  "
AUTO = {
    "bf16": {"enabled": "auto"},
    "fp16": {"enabled": "auto", "loss_scale": 0, "initial_scale_power": 12},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "weight_decay": 0.25}},
    "scheduler": {
        "type": "WarmupCosineLR",
        "params": {"warmup_num_steps": 5, "cos_min_ratio": 0.5},
    },
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu", "pin_memory": True},
        "offload_param": {"device": "cpu"},
        "reduce_bucket_size": "auto",
        "stage3_max_live_parameters": 1e9,
    },
    "gradient_accumulation_steps": "auto",
    "train_batch_size": "auto",
}


@pytest.fixture
def show(tmp_path):
    """Runs `neox config other.yml run.json`; `deepspeed` is saved as ds.json."""

    def run(other, *arguments, status=0, deepspeed=AUTO, **keys):
        (tmp_path / "run.json").write_text(json.dumps(BASE | keys, indent=1))
        (tmp_path / "other.yml").write_text(other)
        (tmp_path / "ds.json").write_text(json.dumps(deepspeed, indent="\t"))
        return neox("config", "other.yml", "run.json", *arguments, status=status, cwd=tmp_path)

    return run


def flat(process):
    config = json.loads(process.stdout)
    return config | config["zero_optimization"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("distributed_type: NO\nmixed_precision: no", {"global_num_gpus": 1, "precision": "fp32"}),
        ("distributed_type: MULTI_CPU\nnum_processes: 3", {"device": "cpu", "global_num_gpus": 3}),
        ("distributed_type: MULTI_GPU\nmixed_precision: bf16", {"precision": "bfloat16"}),
        ("distributed_type: MULTI_GPU\ngpu_ids: 1,3", {"global_num_gpus": 2}),
        ("distributed_type: 'NO'\nfp16: true\nseed: 7", {"precision": "fp16", "seed": 7}),
        (FSDP, {"stage": 3, "mics_shard_size": -1, "num_nodes": 2}),
        (FSDP + "fsdp_sharding_strategy: 2", {"stage": 2}),
        (FSDP + "sharding_strategy: NO_SHARD", {"stage": 0}),
        (FSDP + "fsdp_sharding_strategy: HYBRID_SHARD", {"stage": 3, "mics_shard_size": 4}),
        (FSDP + "fsdp_sharding_strategy: 5", {"stage": 2, "mics_shard_size": 4}),
        (FSDP + "fsdp_version: 2\n  fsdp_reshard_after_forward: false", {"stage": 2}),
        (FSDP + "fsdp_offload_params: true", {"cpu_offload": True}),
        (
            FSDP + "fsdp_version: 2\nparallelism_config:\n  parallelism_config_tp_size: 2\n"
            "  parallelism_config_dp_replicate_size: 2\n  parallelism_config_dp_shard_size: 2",
            {"model_parallel_size": 2, "mics_shard_size": 2},
        ),
        (
            DEEPSPEED + "zero_stage: 2\n  gradient_clipping: 0.5\n  offload_optimizer_device: cpu\n"
            "  gradient_accumulation_steps: auto\n  deepspeed_multinode_launcher: openmpi",
            {"stage": 2, "gradient_clipping": 0.5, "cpu_offload": True, "launcher": "openmpi"},
        ),
        ("distributed_type: MULTI_CPU\nmpirun_config: {mpirun_hostfile: ''}", {"hostfile": None}),
        (
            DEEPSPEED + "deepspeed_multinode_launcher: mpich\n  deepspeed_hostfile: ''\n"
            "  deepspeed_exclusion_filter: ''\n  deepspeed_inclusion_filter: ''",
            {"launcher": "pdsh", "hostfile": None, "include": None, "exclude": None},
        ),
        (DEEPSPEED + "deepspeed_config_file: ds.json", {"stage": 3, "weight_decay": 0.25}),
        (
            "distributed_type: MEGATRON_LM\nmegatron_lm_config:\n  megatron_lm_tp_degree: 2\n"
            "  megatron_lm_pp_degree: 2\n  megatron_lm_use_distributed_optimizer: true",
            {"global_num_gpus": 4, "pipe_parallel_size": 2, "stage": 1},
        ),
        (
            "distributed_type: MEGATRON_LM\nmegatron_lm_config:\n  context_parallel_size: 2\n"
            "  expert_model_parallel_size: 1",
            {"global_num_gpus": 2, "context_parallel_size": 2},
        ),
    ],
)
def test_accelerates_keys_carry_over(show, text, expected):
    config = flat(show(text, "--json"))
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            DEEPSPEED + "zero_stage: 3\n  gradient_accumulation_steps: 0",
            "other.yml:4: gradient_accumulation_steps is 0; give a whole number from 1",
        ),
        ("distributed_type: TPU", "other.yml:1: distributed_type is TPU; XLA is Accelerate's curr"),
        ("compute_environment: LOCAL_MACHINE", "other.yml: distributed_type is missing"),
        ("distributed_type: XLA", "neox has no such back end"),
        ("distributed_type: MULTI_NPU", "give one of NO, MULTI_CPU, MULTI_GPU, FSDP, DEEPSPEED"),
        ("compute_environment: AMAZON_SAGEMAKER\nregion: x", "LOCAL_MACHINE"),
        ("distributed_type: NO\nmixed_precision: fp4", "other.yml:2: mixed_precision is fp4; give"),
        ("distributed_type: NO\nnum_processes: 0", "num_processes makes global_num_gpus 0; give"),
        ("distributed_type: NO\nnum_proceses: 1", "did you mean num_processes?"),
        ("distributed_type: FSDP\nfsdp_sharding_strategy: 1", "indent it under fsdp_config"),
        (FSDP + "fsdp_sharding_strategy: 6", "other.yml:5: fsdp_sharding_strategy is 6; give one"),
        (FSDP + "fsdp_ofload_params: true", "did you mean fsdp_offload_params?"),
        (FSDP + "[1]", "fsdp_config is [1]; give a map"),
        (FSDP + "\nparallelism_config: {sp_size: 2}", "use cp_size"),
        (FSDP + "\nparallelism_config: {dp_shard_size: 4}", "but it is 8 at other.yml:2"),
        (DEEPSPEED + "offload_optimizer_device: nvme", "nvme; that is not supported"),
        (DEEPSPEED + "deepspeed_config_file: gone.json", "other.yml:3: deepspeed_config_file is g"),
        ("train_batch_size: auto\nscheduler: {type: OneCycle}", "give the type WarmupLR, Warmup"),
        ("fp16: {enabled: auto, hysteresys: 1}", "did you mean fp16.hysteresis?"),
    ],
)
def test_one_mistake_gets_one_message(show, text, message):
    errors = show(text, status=2).stderr
    assert message in errors and errors.count("\n") == 1


# The settings of DeepSpeed 0.20 at their defaults, under each of their names, and those it dropped.
DEFAULTS = json.loads((ROOT / "tests/config/deepspeed_defaults.json").read_text())


@pytest.mark.parametrize("name", ["other.yml", "run.json"])
def test_deepspeeds_defaults_change_nothing(show, name):
    """As a file of its own, which its "auto" marks, and among GPT-NeoX's keys."""
    if name == "other.yml":
        process = show(json.dumps(DEFAULTS | {"train_batch_size": "auto"}), "--json")
    else:
        process = show("{}", "--json", **DEFAULTS)
    assert flat(process) == flat(show("{}", "--json"))
    assert process.stderr.count("\n") == 1 and "graph_harvesting, hybrid_engine" in process.stderr


def adam(kind, **params):
    return {"optimizer": {"type": kind, "params": params}}


@pytest.mark.parametrize(
    ("settings", "key", "value"),
    [
        ({"zero_optimization": True}, "zero_stage", 1),
        (
            {"tensor_parallel": {"autotp_size": 2, "tp_overlap_comm": False}},
            "model_parallel_size",
            2,
        ),
        ({"tensor_parallel": {"autotp_size": 0}}, "model_parallel_size", 1),
        ({"amp": {"enabled": "auto", "opt_level": "auto"}}, "precision", "fp32"),
        ({"bfloat16": {"enabled": True}}, "precision", "bfloat16"),
        ({"fp16": {"enabled": True, "min_loss_scale": 0}}, "min_loss_scale", 1e-30),
        (adam("Adam", adamw_mode=False), "adam_w_mode", False),
        (adam("AdamW", adam_w_mode=False), "adam_w_mode", True),
    ],
)
def test_deepspeeds_other_spellings_carry_over(show, settings, key, value):
    config = flat(show("{}", "ds.json", "--json", deepspeed=settings))
    assert (config | config["fp16"] | config["optimizer"]["params"])[key] == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (adam("Adam", bias_correction=False), "Adam without bias correction is not supported"),
        (adam("Adam", fp32_optimizer_states=False), "fp32_optimizer_states is false; keeping"),
        (adam("SGD", nesterov=True), "nesterov is true; this variant of SGD is not"),
        (adam("Lamb"), "optimizer.type is Lamb; that is not supported"),
        ({"gradient_allreduce_op": "sum"}, "gradient_allreduce_op is sum; summing"),
        ({"sequence_parallel_size": 2}, "use context_parallel_size"),
        (
            {"progressive_layer_drop": {"enabled": True}},
            "progressive_layer_drop is {enabled: true}",
        ),
        ({"zero_optimization": {"zenflow": {"topk_ratio": 0.1}}}, "zenflow is {topk_ratio: 0.1}"),
        (
            {"compression_training": {"a": {"enabled": False}, "b": {"c": {"enabled": True}}}},
            "this DeepSpeed feature is not supported",
        ),
        (
            {"scheduler": {"type": "WarmupLR", "param": {}}},
            "a scheduler has only a type and params",
        ),
    ],
)
def test_a_setting_of_deepspeeds_that_we_lack_is_refused_by_name(show, settings, message):
    errors = show("{}", "ds.json", status=2, deepspeed=settings).stderr
    assert "ds.json:" in errors and message in errors and errors.count("\n") == 1


def test_a_file_may_agree_with_another_but_a_conflict_names_both(show):
    text = FSDP + "fsdp_sharding_strategy: FULL_SHARD\nmixed_precision: bf16"
    printed = show(text, zero_optimization={"stage": 3.0}, precision="bfloat16").stdout
    assert "# other.yml:2: num_processes\n" in printed

    errors = show(text, status=2, zero_optimization={"stage": 1}, fp16={"enabled": True}).stderr
    assert "other.yml:5: fsdp_sharding_strategy makes zero_optimization.stage 3, but" in errors
    assert "it is 1 at run.json:7; remove one, or choose with --set" in errors
    assert (
        "run.json:10: fp16.enabled is true; set it to false, or remove mixed_precision (" in errors
    )

    settled = show(text, "--json", "--set=zero_stage=2", zero_optimization={"stage": 1})
    assert flat(settled)["stage"] == 2


def test_auto_leaves_a_value_to_the_other_files(show):
    optimizer = {"type": "Adam", "params": {"lr": 0.5}}
    keys = {"optimizer": optimizer, "train_iters": 20, "train_batch_size": 6, "precision": "fp16"}
    process = show("{}", "ds.json", "--json", **keys)
    expected = {"lr": 0.5, "min_lr": 0.25, "warmup": 0.25, "lr_decay_style": "cosine"}
    expected |= {"train_batch_size": 6, "precision": "fp16", "stage": 3, "cpu_offload": True}
    assert {key: flat(process)[key] for key in expected} == expected
    assert process.stderr.count("\n") == 1 and "zero_optimization.offload_param" in process.stderr

    errors = show("", "ds.json", status=2, warmup=0.1, **keys).stderr
    assert "warmup is 0.1; warmup_num_steps (ds.json:" in errors and "makes it 0.25" in errors


@pytest.mark.usefixtures("with_mpi")
def test_an_fsdp_file_trains_on_two_ranks(new_run, tmp_path):
    keys = MODELS["tied"] | {"train_iters": 4, "eval_iters": 1}
    alone, sharded = new_run(**keys), new_run(**keys)
    alone.train()
    (tmp_path / "accelerate.yaml").write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nfsdp_config:\n"
        "  fsdp_auto_wrap_policy: NO_WRAP\n  fsdp_sharding_strategy: 1\n"
        "machine_rank: 0\nmixed_precision: 'no'\nnum_machines: 1\nnum_processes: 2\n"
    )
    printed = neox("train", sharded.config, tmp_path / "accelerate.yaml").stderr
    assert "2 ranks over MPI" in printed and "ZeRO stage 3" in printed
    assert printed.count("accelerate.yaml:4: fsdp_auto_wrap_policy is unnecessary") == 1
    assert_same_run(sharded, alone)
