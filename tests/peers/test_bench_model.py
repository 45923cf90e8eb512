"""The models that the benchmarks race against are really GPT-2, or really Pythia."""

import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers
from harness import ROOT

sys.path.append(str(ROOT / "tools"))
from gpu_check.speed import WORKLOADS  # noqa: E402
from workloads import Workload  # noqa: E402
from workloads.plain_model import PlainModel  # noqa: E402
from workloads.pytorch_peer import transformers_model  # noqa: E402

SMALL = Workload("small", layers=3, width=64, heads=2, batch=2, length=12, vocabulary=100)
GPT2_NAMES = {
    "attention_norm": "ln_1",
    "mlp_norm": "ln_2",
    "query_key_value": "attn.c_attn",
    "dense": "attn.c_proj",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}
PYTHIA_NAMES = {
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "query_key_value": "attention.query_key_value",
    "dense": "attention.dense",
    "up": "mlp.dense_h_to_4h",
    "down": "mlp.dense_4h_to_h",
}


def reference_model(workload):
    if not workload.gpt2:
        return transformers_model(workload).eval()
    config = transformers.GPT2Config(
        vocab_size=workload.vocabulary,
        n_positions=workload.length,
        n_embd=workload.width,
        n_layer=workload.layers,
        n_head=workload.heads,
    )
    return transformers.GPT2LMHeadModel(config).eval()


def copy_weights(plain, reference, workload):
    body = reference.base_model
    plain.words.load_state_dict(reference.get_input_embeddings().state_dict())
    plain.output.words.load_state_dict(reference.get_output_embeddings().state_dict())
    if workload.gpt2:
        plain.positions.load_state_dict(body.wpe.state_dict())
        norm, layers, names = body.ln_f, body.h, GPT2_NAMES
    else:
        norm, layers, names = body.final_layer_norm, body.layers, PYTHIA_NAMES
    plain.output.norm.load_state_dict(norm.state_dict())
    for block, layer in zip(plain.blocks, layers, strict=True):
        for ours, theirs in names.items():
            state = layer.get_submodule(theirs).state_dict()
            for key, value in state.items():
                if workload.gpt2:  # which stores its matrices transposed
                    state[key] = value.t()
                elif ours == "query_key_value":  # Pythia's rows go by head first
                    by_head = value.unflatten(0, (workload.heads, 3, -1))
                    state[key] = by_head.transpose(0, 1).flatten(0, 2)
            block.get_submodule(ours).load_state_dict(state)


def loss_of(reference, samples):
    logits = reference(samples[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("gpt2", [True, False], ids=["GPT-2", "Pythia"])
def test_same_loss(gpt2):
    torch.manual_seed(0)
    workload = replace(SMALL, gpt2=gpt2)
    plain, reference = PlainModel(workload), reference_model(workload)
    for parameter in reference.parameters():  # large enough for every part to matter
        torch.nn.init.normal_(parameter, std=0.5)
    copy_weights(plain, reference, workload)
    samples = torch.randint(workload.vocabulary, (workload.batch, workload.length + 1))
    assert plain(samples).item() == pytest.approx(loss_of(reference, samples).item(), rel=1e-6)


def jax_weights(reference):
    def arrays(module):
        return {name: value.t().numpy().copy() for name, value in module.state_dict().items()}

    body = reference.base_model
    return {
        "embed_in": arrays(reference.get_input_embeddings())["weight"].T,
        "layers": [
            {name: arrays(layer.get_submodule(name)) for name in PYTHIA_NAMES.values()}
            for layer in body.layers
        ],
        "final_layer_norm": arrays(body.final_layer_norm),
        "embed_out": arrays(reference.get_output_embeddings())["weight"].T,
    }


def test_jax_trains_as_transformers_does():
    jax = pytest.importorskip("jax", reason="only make bench installs JAX")
    from workloads import jax_peer

    torch.manual_seed(0)
    reference = reference_model(SMALL)
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    weights = jax_weights(reference)
    timed = jax_peer.initial_weights(SMALL)
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: a.shape == b.shape, weights, timed)))

    step, state = jax_peer.compile_step(SMALL), jax_peer.OPTIMIZER.init(weights)
    optimizer = torch.optim.AdamW(reference.parameters(), 1e-4, (0.9, 0.95))
    samples = torch.randint(SMALL.vocabulary, (SMALL.batch, SMALL.length + 1))
    for _ in range(3):  # on one batch, so that each update moves the loss by far more than 1e-5
        weights, state, loss = step(weights, state, samples.numpy())
        expected = loss_of(reference, samples)
        assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
        expected.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


# As published, but for GPT-2's 47 rows of padding.
PARAMETERS = {
    "GPT-2 124M": 124_439_808 + 47 * 768,
    "Pythia-410M": 405_334_016,
    "Pythia-1.4B": 1_414_647_808,
}


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_same_parameter_count(workload):
    with torch.device("meta"):
        plain, reference = PlainModel(workload), reference_model(workload)
    assert count_parameters(plain) == count_parameters(reference) == PARAMETERS[workload.name]


@pytest.mark.parametrize("gpt2", [True, False], ids=["GPT-2", "Pythia"])
def test_the_blocks_are_compiled_once(gpt2, monkeypatch):
    graphs = []

    def keep_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=keep_graph))
    model = PlainModel(replace(SMALL, gpt2=gpt2))
    model.compile_parts()
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(torch.randint(SMALL.vocabulary, (SMALL.batch, SMALL.length + 1)))
        loss.backward()
    assert len(graphs) == 2  # a block, and the loss
