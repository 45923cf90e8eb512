"""Sizes that follow from the model's keys."""

import json

import pytest
from harness import neox


@pytest.mark.parametrize(
    ("nominal", "multiple", "width", "fits"),
    [
        (32768, 256, 11008, True),
        (41472, 256, 13824, True),
        (86016, 256, 28672, True),
        (None, 256, 5632, True),
        (14336, 1, 14336, False),
    ],
)
def test_a_gated_mlp_follows_gpt_neox_where_its_shapes_fit(new_run, nominal, multiple, width, fits):
    keys = {"activation": "swiglu", "hidden_size": 4096, "num_attention_heads": 32}
    run = new_run(intermediate_size=nominal, mlp_multiple_of=multiple, **keys)
    shown = neox("config", run.config, "--json")
    assert json.loads(shown.stdout)["ffn_hidden_size"] == width
    assert ("taken as its real width" not in shown.stderr) == fits


@pytest.mark.parametrize(("kind", "moments"), [("Lion", 1), ("SGD", 0)])
def test_an_optimizer_keeps_only_the_moments_that_it_needs(new_run, kind, moments):
    run = new_run(optimizer={"type": kind, "params": {"lr": 0.001}}, exit_interval=1)
    run.train()
    names = run.tensors()
    weights = [name for name in names if not name.startswith("optimizer.")]
    assert len(names) == (1 + moments) * len(weights)
    assert "no_load_optim" in run.train(status=2, **{"optimizer.type": "Adam"})
    run.train(no_load_optim=True, **{"optimizer.type": "Adam"})
    assert len(run.tensors()) == 3 * len(weights)
