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


def layout(name):
    """The keys for a name such as "tp2 pp2 dp2 zero1 sp"."""
    words = {word: int(number or 1) for word, number in re.findall(r"([a-z]+)(\d*)", name)}
    assert set(words) <= {"tp", "pp", "dp", "chunks", "zero", "sp", "offload", "recompute", "micro"}
    tensor, stages = words.get("tp", 1), words.get("pp", 1)
    keys = {
        "num_gpus": tensor * stages * words.get("dp", 1),
        "model_parallel_size": tensor,
        "pipe_parallel_size": stages,
        "virtual_pipe_size": words.get("chunks", 1),
        "sequence_parallel": "sp" in words,
        "zero_optimization": {"stage": words.get("zero", 0), "cpu_offload": "offload" in words},
        "checkpoint_activations": "recompute" in words,
        "checkpoint_num_layers": words.get("recompute", 1),
    }
    return keys | ({"train_micro_batch_size_per_gpu": words["micro"]} if "micro" in words else {})


def assert_same_run(run, reference, loss=1e-5, norm=1e-4):
    ours, theirs = run.metrics(), reference.metrics()
    counts = ("event", "step", "lr", "samples", "tokens")
    assert [[*map(line.get, counts)] for line in ours] == [
        [*map(line.get, counts)] for line in theirs
    ]
    np.testing.assert_allclose([x["loss"] for x in ours], [x["loss"] for x in theirs], rtol=loss)
    np.testing.assert_allclose(run.curve("grad_norm"), reference.curve("grad_norm"), rtol=norm)
