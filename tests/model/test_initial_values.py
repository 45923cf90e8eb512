"""Each init method against its formula, read from a step-0 checkpoint."""

import math

import numpy as np
import pytest

HIDDEN, LAYERS = 96, 3


def first_weights(new_run, **keys):
    shape = {"hidden_size": HIDDEN, "num_layers": LAYERS, "init_method_std": 0.05}
    run = new_run(train_iters=1, eval_iters=0, extra_save_iters=[0], **shape, **keys)
    run.train()
    return run.tensors(0)


@pytest.mark.parametrize(
    ("method", "deviation", "kurtosis"),
    [
        ("normal", 0.05, 3),
        ("scaled_normal", 0.05 / math.sqrt(2 * LAYERS), 3),
        ("single_residual_scaled_normal", 0.05 / math.sqrt(LAYERS), 3),
        ("small_init", math.sqrt(2 / (5 * HIDDEN)), 3),
        ("wang_init", 2 / (LAYERS * math.sqrt(HIDDEN)), 3),
        ("xavier_normal", math.sqrt(2 / (5 * HIDDEN)), 3),
        ("xavier_uniform", math.sqrt(2 / (5 * HIDDEN)), 1.8),
    ],
)
def test_distributions(new_run, method, deviation, kurtosis):
    weights = first_weights(new_run, output_layer_init_method=method)
    values = weights["layers.1.mlp.linear2.weight"].ravel().astype(float)
    assert values.std() == pytest.approx(deviation, rel=0.015)
    assert abs(values.mean()) < 0.02 * deviation
    assert (values**4).mean() / values.var() ** 2 == pytest.approx(kurtosis, abs=0.1)
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.02
    other_layer = weights["layers.2.mlp.linear2.weight"].ravel()
    assert abs(np.corrcoef(values, other_layer)[0, 1]) < 0.02


def test_each_tensor_takes_its_own_method(new_run):
    keys = {"output_layer_init_method": "wang_init", "no_weight_tying": True, "pos_emb": "learned"}
    for name, values in first_weights(new_run, **keys).items():
        if "optimizer" in name or name.endswith("bias"):
            assert not values.any(), name
        elif "norm" in name:
            assert (values == 1).all(), name
        else:
            writes_to_stream = "dense" in name or "linear2" in name
            deviation = 2 / (LAYERS * math.sqrt(HIDDEN)) if writes_to_stream else 0.05
            assert values.std() == pytest.approx(deviation, rel=0.04), name


def test_orthogonal_matrices_both_tall_and_wide(new_run):
    weights = first_weights(
        new_run, init_method="orthogonal", output_layer_init_method="scaled_orthogonal"
    )
    tall, wide = weights["layers.0.mlp.linear1.weight"], weights["layers.0.mlp.linear2.weight"]
    np.testing.assert_allclose(tall.T @ tall, 2 * np.eye(HIDDEN), atol=1e-5)
    np.testing.assert_allclose(wide @ wide.T, 2 / LAYERS * np.eye(HIDDEN), atol=1e-5)
