"""transformers loads an export in silence, and computes the model that was saved."""

import json
import logging

import pytest
import torch
import torch.nn.functional as functional
import transformers
from checkpoint.handmade import tiny_model, write_model
from harness import neox

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")


@pytest.fixture(autouse=True)
def no_complaints(caplog):
    logger = logging.getLogger("transformers")
    logger.addHandler(caplog.handler)
    yield
    logger.removeHandler(caplog.handler)
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def export(tmp_path, config, weights, *flags):
    neox("export", write_model(tmp_path / "save", config, weights), tmp_path / "out", *flags)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", dtype="auto", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def rotate(heads, config):
    half = int(heads.shape[-1] * config.get("rotary_pct", 1)) // 2
    frequencies = config.get("rotary_emb_base", 10000) ** (-torch.arange(half) / half)
    angles = torch.outer(torch.arange(heads.shape[-2]), frequencies)
    x, y, rest = heads.tensor_split([half, 2 * half], -1)
    return torch.cat(
        [x * angles.cos() - y * angles.sin(), y * angles.cos() + x * angles.sin(), rest], -1
    )


def expected_logits(config, weights, ids):
    """GPT-NeoX's forward pass, from the checkpoint's own names and keys."""
    weights = {name: torch.from_numpy(array) for name, array in weights.items()}

    def pair(name):
        return weights[f"{name}.weight"], weights.get(f"{name}.bias")

    def norm(x, name):
        return functional.layer_norm(
            x, x.shape[-1:], *pair(name), config.get("layernorm_epsilon", 1e-5)
        )

    def attention(x, name):
        mixed = functional.linear(x, *pair(f"{name}.query_key_value"))
        q, k, v = mixed.view(len(x), config["num_attention_heads"], 3, -1).permute(2, 1, 0, 3)
        heads = functional.scaled_dot_product_attention(
            rotate(q, config), rotate(k, config), v, is_causal=True
        )
        return functional.linear(heads.transpose(0, 1).flatten(1), *pair(f"{name}.dense"))

    def mlp(x, name):
        form = "tanh" if config.get("bias_gelu_fusion") else "none"
        x = functional.gelu(functional.linear(x, *pair(f"{name}.linear1")), approximate=form)
        return functional.linear(x, *pair(f"{name}.linear2"))

    x = weights["word_embeddings.weight"][ids]
    for block in (f"layers.{i}" for i in range(config["num_layers"])):
        attended = x + attention(norm(x, f"{block}.input_layernorm"), f"{block}.attention")
        source = x if config.get("gpt_j_residual") else attended
        x = attended + mlp(norm(source, f"{block}.post_attention_layernorm"), f"{block}.mlp")
    return norm(x, "norm") @ weights.get("final_linear.weight", weights["word_embeddings.weight"]).T


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bias_gelu_fusion": True},
        {"rotary_pct": 0.5, "rotary_emb_base": 50},
        {"gpt_j_residual": True, "no_weight_tying": True},
        {"layernorm_epsilon": 0.01},
        {"use_bias_in_attn_linear": False},
        {"use_bias_in_mlp": False},
    ],
    ids=str,
)
def test_logits(tmp_path, changes):
    config, weights = tiny_model(**changes)
    ids = torch.arange(32) * 37 % 512
    logits = export(tmp_path, config, weights)(ids[None]).logits[0]
    torch.testing.assert_close(logits, expected_logits(config, weights, ids), rtol=0, atol=5e-6)


@pytest.mark.parametrize(("flag", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_narrow_types_round_as_torch_does(tmp_path, flag, dtype):
    config, weights = tiny_model()
    embedding = export(tmp_path, config, weights, "--dtype", flag).get_input_embeddings().weight
    assert embedding.dtype == dtype
    assert torch.equal(embedding, torch.from_numpy(weights["word_embeddings.weight"]).to(dtype))


def test_dropout_and_the_tokenizer(tmp_path):
    config = export(tmp_path, *tiny_model(hidden_dropout=0.1, attention_dropout=0.2)).config
    assert (config.hidden_dropout, config.attention_dropout) == (0.1, 0.2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer("Hi")["input_ids"] == [72, 105]
    assert config.eos_token_id == tokenizer.eos_token_id


def test_rotary_keys_are_those_that_transformers_4_reads(tmp_path):
    export(tmp_path, *tiny_model(rotary_pct=0.5, rotary_emb_base=50))
    written = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (written["rotary_pct"], written["rotary_emb_base"]) == (0.5, 50)
