"""Trains Pythia on the CPU as a careful JAX user would, and writes a Measurement as JSON."""

# Only `make bench` installs JAX, and the types are checked with it or without.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from workloads import Measurement, Workload

Tree = Any  # arrays, in nested dicts, lists and tuples
Step = Callable[[Tree, Tree, Array], tuple[Tree, Tree, Array]]

OPTIMIZER = optax.chain(
    optax.clip_by_global_norm(1.0), optax.adamw(1e-4, b1=0.9, b2=0.95, weight_decay=0.01)
)


def initial_weights(workload: Workload) -> Tree:
    """Named as transformers names them. A projection's matrix is [inputs, outputs]."""
    width, random = workload.width, np.random.default_rng(0)

    def matrix(*shape: int) -> Array:
        return jnp.asarray(0.02 * random.standard_normal(shape, np.float32))

    def projection(inputs: int, outputs: int) -> Tree:
        return {"weight": matrix(inputs, outputs), "bias": jnp.zeros(outputs)}

    def norm() -> Tree:
        return {"weight": jnp.ones(width), "bias": jnp.zeros(width)}

    def layer() -> Tree:
        return {
            "input_layernorm": norm(),
            "post_attention_layernorm": norm(),
            "attention.query_key_value": projection(width, 3 * width),
            "attention.dense": projection(width, width),
            "mlp.dense_h_to_4h": projection(width, 4 * width),
            "mlp.dense_4h_to_h": projection(4 * width, width),
        }

    return {
        "embed_in": matrix(workload.vocabulary, width),
        "layers": [layer() for _ in range(workload.layers)],
        "final_layer_norm": norm(),
        "embed_out": matrix(workload.vocabulary, width),
    }


def linear(weights: Tree, inputs: Array) -> Array:
    outputs: Array = inputs @ weights["weight"] + weights["bias"]
    return outputs


def layer_norm(weights: Tree, hidden: Array) -> Array:
    normed: Array = jax.nn.standardize(hidden, epsilon=1e-5) * weights["weight"] + weights["bias"]
    return normed


def rotate(heads: Array) -> Array:
    """Rotary positions, on the first quarter of each head: [batch, heads, length, size]."""
    length, pairs = heads.shape[2], heads.shape[3] // 8
    angles = np.outer(np.arange(length), 10000 ** -(np.arange(pairs) / pairs))
    cosine, sine = jnp.asarray(np.cos(angles)), jnp.asarray(np.sin(angles))
    first, second, rest = jnp.split(heads, [pairs, 2 * pairs], -1)
    rotated = [first * cosine - second * sine, second * cosine + first * sine]
    return jnp.concatenate([*rotated, rest], -1)


def attend(workload: Workload, packed: Array) -> Array:
    """From [tokens, heads * 3 * size] to [tokens, width].

    On a CPU, jax.nn.dot_product_attention takes twice as long as this.
    """
    by_head = packed.reshape(workload.batch, workload.length, workload.heads, -1).swapaxes(1, 2)
    query, key, value = jnp.split(by_head, 3, -1)
    scores = rotate(query) * query.shape[-1] ** -0.5 @ rotate(key).mT
    causal = jnp.tri(workload.length, dtype=bool)
    attended = jax.nn.softmax(jnp.where(causal, scores, -jnp.inf)) @ value
    return attended.swapaxes(1, 2).reshape(-1, workload.width)


def mean_loss(weights: Tree, workload: Workload, samples: Array) -> Array:
    """Of samples, [batch, length + 1]."""
    hidden = weights["embed_in"][samples[:, :-1].ravel()]
    for layer in weights["layers"]:
        normed = layer_norm(layer["input_layernorm"], hidden)
        attended = attend(workload, linear(layer["attention.query_key_value"], normed))
        normed = layer_norm(layer["post_attention_layernorm"], hidden)
        wide = jax.nn.gelu(linear(layer["mlp.dense_h_to_4h"], normed))
        hidden += linear(layer["attention.dense"], attended)
        hidden += linear(layer["mlp.dense_4h_to_h"], wide)
    hidden, words = layer_norm(weights["final_layer_norm"], hidden), weights["embed_out"]
    # Picking the labels out of the logits would cost a second array of that size, going backward.
    of_labels = jnp.sum(hidden * words[samples[:, 1:].ravel()], -1)
    return jnp.mean(jax.nn.logsumexp(hidden @ words.T, -1) - of_labels)


def compile_step(workload: Workload) -> Step:
    """The whole step is one program, which updates the weights and the moments in place."""

    def step(weights: Tree, state: Tree, samples: Array) -> tuple[Tree, Tree, Array]:
        loss, gradients = jax.value_and_grad(mean_loss)(weights, workload, samples)
        updates, state = OPTIMIZER.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    compiled: Step = jax.jit(step, donate_argnums=(0, 1))
    return compiled


def time_steps(workload: Workload) -> float:
    """The median of the timed steps' tokens per second. Any ids will do."""
    shape = workload.warmup_steps + workload.timed_steps, workload.batch, workload.length + 1
    batches = np.random.default_rng(0).integers(workload.vocabulary, size=shape, dtype=np.int32)
    step, weights = compile_step(workload), initial_weights(workload)
    state = OPTIMIZER.init(weights)
    rates = []
    for samples in batches:
        started = time.perf_counter()
        weights, state, loss = step(weights, state, jnp.asarray(samples))
        loss.block_until_ready()  # the step's results are all ready at once
        rates.append(workload.batch * workload.length / (time.perf_counter() - started))
    return statistics.median(rates[workload.warmup_steps :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", help="a Workload, as JSON")
    parser.add_argument("result", type=Path)
    arguments = parser.parse_args()
    workload = Workload(**json.loads(arguments.workload))
    if workload.gpt2:
        parser.error("the JAX peer has only Pythia's architecture")

    # XLA ignores OMP_NUM_THREADS, and starts a thread for each core that it may use.
    if threads := os.environ.get("OMP_NUM_THREADS"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    print(f"JAX {jax.__version__}", flush=True)
    with jax.default_device(jax.devices("cpu")[0]):
        rate = time_steps(workload)
    arguments.result.write_text(json.dumps(asdict(Measurement(rate, 0))))


if __name__ == "__main__":
    main()
