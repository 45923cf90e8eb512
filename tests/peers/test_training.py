"""Twenty steps of ours against transformers and torch.optim, from the same weights and batches."""

import numpy as np
import pytest
import torch
import transformers
from harness import neox
from training import WITH_BF16

PYTHIA = {
    "rotary_pct": 0.25,
    "gpt_j_residual": True,
    "no_weight_tying": True,
    "bias_gelu_fusion": True,
    "init_method": "small_init",
    "output_layer_init_method": "wang_init",
}
VARIANTS = {
    "sequential, tied, exact gelu": {"rotary_emb_base": 500, "layernorm_epsilon": 1e-3},
    "parallel, untied, accumulated": PYTHIA | {"gradient_accumulation_steps": 2},
    "layout_invariant": {"layout_invariant": True, "train_micro_batch_size_per_gpu": 1},
    "no attention biases, recomputed": {
        "use_bias_in_attn_linear": False,
        "checkpoint_activations": True,
        "intermediate_size": 100,
        "gradient_clipping": 0,
    },
    "adam with L2 decay": {
        "optimizer": {"type": "Adam", "params": {"lr": 0.003, "adam_w_mode": False}},
        "weight_decay": 0.01,
    },
    "pythia-14m": PYTHIA
    | {"num_layers": 6, "hidden_size": 128, "num_attention_heads": 4, "train_batch_size": 2}
    | {"seq_length": 160, "max_position_embeddings": 160, "make_vocab_size_divisible_by": 50304}
    | {"optimizer": {"type": "Adam", "params": {"lr": 0.001, "betas": [0.9, 0.95]}}},
}


def batch(run, step, split="train"):
    return torch.tensor(run.batch(step, split))


def loss_of(model, samples):
    logits = model(samples[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def optimizer_for(model, keys):
    params = keys["optimizer"]["params"]
    matrices = [weight for weight in model.parameters() if weight.ndim == 2]
    vectors = [weight for weight in model.parameters() if weight.ndim == 1]
    groups = [
        {"params": matrices, "weight_decay": keys.get("weight_decay", 0.1)},
        {"params": vectors, "weight_decay": 0},
    ]
    kind = torch.optim.AdamW if params.get("adam_w_mode", True) else torch.optim.Adam
    return kind(groups, betas=tuple(params.get("betas", (0.9, 0.999))))


def assert_same_training(run, model):
    optimizer = optimizer_for(model, run.keys)
    clip = run.keys.get("gradient_clipping", 1.0) or float("inf")
    losses, norms = [], []
    for step, rate in enumerate(run.curve("lr"), start=1):
        loss = loss_of(model.train(), batch(run, step))
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), clip).item())
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    assert len(losses) == 20
    print("loss", abs(run.curve() / losses - 1).max(), end=" ")
    print("norm", abs(run.curve("grad_norm") / norms - 1).max())
    np.testing.assert_allclose(run.curve(), losses, rtol=1e-4)
    np.testing.assert_allclose(run.curve("grad_norm"), norms, rtol=1e-3)

    # The fourth validation takes the split's seventh and eighth batches.
    for event, split, steps in (("validation", "valid", (7, 8)), ("test", "test", (1, 2))):
        with torch.no_grad():
            loss = loss_of(model.eval(), torch.cat([batch(run, step, split) for step in steps]))
        assert run.metrics(event)[-1]["loss"] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_twenty_steps_match_gpt_neox(new_run, tmp_path, variant):
    run = new_run(extra_save_iters=[0], **VARIANTS[variant])
    run.train()
    neox("export", run.save / "global_step0", tmp_path / "export")
    assert_same_training(run, transformers.GPTNeoXForCausalLM.from_pretrained(tmp_path / "export"))


def test_bf16_is_as_near_to_fp32_as_autocast_is(new_run, tmp_path):
    keys = PYTHIA | {"init_method": "normal", "init_method_std": 0.3, "gradient_clipping": 0}
    keys |= {"optimizer": {"type": "SGD", "params": {"lr": 1}}, "weight_decay": 0, "warmup": 0}
    run = new_run(
        precision="bfloat16", extra_save_iters=[0], train_iters=1, lr_decay_style="constant", **keys
    )
    run.train(env=WITH_BF16)
    models = []
    for step in (0, 1):
        neox("export", run.save / f"global_step{step}", tmp_path / str(step))
        models.append(transformers.GPTNeoXForCausalLM.from_pretrained(tmp_path / str(step)))
    before, after = (torch.nn.utils.parameters_to_vector(m.parameters()).detach() for m in models)

    def gradient(in_bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = loss_of(models[0], batch(run, 1))
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, models[0].parameters())])

    exact = gradient(False)
    ours, theirs = ((g - exact).norm() / exact.norm() for g in (before - after, gradient(True)))
    assert 1e-3 < ours < theirs


def as_gpt2(name, tensor, heads):
    """GPT-2 keeps matrices as [in, out], and all queries before all keys and values."""
    if "query_key_value" in name:
        tensor = tensor.unflatten(0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2)
    if name.startswith("layers") and tensor.ndim == 2:
        tensor = tensor.T
    renames = {"layers": "h", "word_embeddings": "wte", "position_embeddings": "wpe"}
    renames |= {"input_layernorm": "ln_1", "post_attention_layernorm": "ln_2", "norm": "ln_f"}
    renames |= {"attention": "attn", "query_key_value": "c_attn", "dense": "c_proj"}
    renames |= {"linear1": "c_fc", "linear2": "c_proj"}
    return ".".join(renames.get(part, part) for part in name.split(".")), tensor


def test_learned_positions_match_gpt2(new_run):
    run = new_run(pos_emb="learned", bias_gelu_fusion=True, extra_save_iters=[0])
    run.train()
    shape = {"vocab_size": 512, "n_positions": 40, "n_embd": 48, "n_layer": 2, "n_head": 3}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, **no_dropout))
    weights = {name: tensor for name, tensor in run.tensors(0).items() if "optimizer" not in name}
    model.transformer.load_state_dict(
        dict(as_gpt2(name, torch.tensor(tensor), 3) for name, tensor in weights.items())
    )
    assert_same_training(run, model)
