"""Layouts by short names, and what it means for two of them to give the same run."""

import re

import numpy as np
from training import DROPOUT

# Nothing here divides neatly: not the layers among stages, nor the vocabulary or the MLP among 4.
AWKWARD = DROPOUT | {
    "num_layers": 5,
    "num_attention_heads": 4,
    "ffn_hidden_size": 102,
    "seq_length": 20,
    "make_vocab_size_divisible_by": 515,
    "train_batch_size": 12,
    "train_micro_batch_size_per_gpu": 2,
    "gradient_clipping": 0.5,
    "eval_interval": 8,
}
MODELS = {
    "tied": AWKWARD | {"pos_emb": "learned"},
    "untied": AWKWARD | {"no_weight_tying": True, "gpt_j_residual": True, "rotary_pct": 0.5},
}
# Between them, every option of the model that a layout could get wrong.
BRIEF = AWKWARD | {"train_iters": 6, "eval_interval": 6, "eval_iters": 1, "init_method_std": 0.1}
RICH_MODELS = {
    "llama": BRIEF
    | {"norm": "rmsnorm", "activation": "swiglu", "num_kv_heads": 2, "head_dim": 10}
    | {"pos_emb": "rpe", "rpe_num_buckets": 70, "sliding_window_width": 9, "z_loss": 0.01}
    | {"reset_attention_mask": True, "use_bias_in_final_linear": True},
    "opt": BRIEF
    | {"post_norm": True, "word_embed_proj_dim": 20, "pos_emb": "learned", "opt_pos_emb_offset": 2}
    | {"use_qk_layernorm": True, "attention_config": [[["bigbird"], "all"]]}
    | {"sparsity_config": {"block": 2, "different_layout_per_head": True}},
    "scaled": BRIEF
    | {"norm": "scalenorm", "use_qk_layernorm": True, "pos_emb": "alibi", "activation": "geglu"}
    | {"gpt_j_residual": True, "gpt_j_tied": True, "hidden_dropout": 0}
    | {"optimizer": {"type": "SGD", "params": {"lr": 0.3, "momentum": 0.5}}},
    "bare": BRIEF
    | {"norm": "non_parametric_layernorm", "pos_emb": "sinusoidal", "post_norm": True}
    | {"hidden_dropout": 0, "optimizer": {"type": "SGD", "params": {"lr": 0.3}}},
    "gemma": BRIEF
    | {"norm": "rmsnorm", "zero_centered_gamma": True, "norm_placement": "sandwich"}
    | {"qk_norm": "per_head", "num_kv_heads": 2, "activation": "geglu_tanh"}
    | {"sliding_window_width": 6, "rope_local_base_freq": 20, "scale_embedding": True}
    | {"layer_types": [[["sliding_attention", "full_attention"], 2], [["sliding_attention"], 1]]}
    | {"query_pre_attn_scalar": 5, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "olmo": BRIEF
    | {"norm": "rmsnorm", "norm_placement": "reordered", "qk_norm": "across_heads"}
    | {"num_kv_heads": 2, "use_bias_in_attn_linear": False, "add_qkv_bias": True}
    | {"no_rope_layers": [1, 0, 1, 1, 0], "hidden_dropout": 0}
    | {"rope_scaling": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 16}},
}
WORDS = {"tp", "pp", "dp", "chunks", "zb", "zero", "groups", "sp", "offload", "recompute", "micro"}
WORDS |= {"cp", "ep", "live"}


def layout(name):
    """The keys for a name such as "tp2 pp2 dp2 zero1 sp". `ep` adds no ranks.

    Without `live`, ZeRO treats the model as too large to keep whole between micro-batches.
    """
    words = {word: int(number or 1) for word, number in re.findall(r"([a-z]+)(\d*)", name)}
    assert set(words) <= WORDS
    tensor, stages = words.get("tp", 1), words.get("pp", 1)
    keys = {
        "num_gpus": tensor * stages * words.get("dp", 1) * words.get("cp", 1),
        "context_parallel_size": words.get("cp", 1),
        "moe_expert_parallel_size": words.get("ep", 1),
        "model_parallel_size": tensor,
        "pipe_parallel_size": stages,
        "virtual_pipe_size": words.get("chunks", 1),
        "zero_bubble": "zb" in words,
        "sequence_parallel": "sp" in words,
        "zero_optimization": {"stage": words.get("zero", 0), "cpu_offload": "offload" in words}
        | {"mics_shard_size": words.get("groups", -1)},
        "checkpoint_activations": "recompute" in words,
        "checkpoint_num_layers": words.get("recompute", 1),
    }
    if words.get("zero", 0) >= 2 and "live" not in words:
        keys["zero_optimization"]["max_live_gradients"] = 0
    if words.get("zero", 0) == 3 and "live" not in words:
        keys["zero_optimization"]["stage3_max_live_parameters"] = 0
    return keys | ({"train_micro_batch_size_per_gpu": words["micro"]} if "micro" in words else {})


def assert_same_run(run, reference, loss=1e-5, norm=1e-4):
    ours, theirs = run.metrics(), reference.metrics()
    counts = ("event", "step", "lr", "samples", "tokens")
    assert [[*map(line.get, counts)] for line in ours] == [
        [*map(line.get, counts)] for line in theirs
    ]
    np.testing.assert_allclose([x["loss"] for x in ours], [x["loss"] for x in theirs], rtol=loss)
    np.testing.assert_allclose(run.curve("grad_norm"), reference.curve("grad_norm"), rtol=norm)
