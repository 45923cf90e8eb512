"""Trains a workload as a careful PyTorch user would, and writes each timed step's tokens/s."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers
from workloads import VOCABULARY, Workload


def build_model(workload: Workload) -> torch.nn.Module:
    config = transformers.AutoConfig.for_model(
        "gpt_neox",
        vocab_size=VOCABULARY,
        hidden_size=workload.width,
        intermediate_size=4 * workload.width,
        num_hidden_layers=workload.layers,
        num_attention_heads=workload.heads,
        max_position_embeddings=workload.length,
        rotary_pct=0.25,
        hidden_act="gelu_pytorch_tanh",
        use_cache=False,
    )
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        config, attn_implementation="sdpa"
    )
    return model.train()


def time_steps(workload: Workload, compiled: bool) -> list[float]:
    model = build_model(workload)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), fused=True)

    def loss_of(samples: torch.Tensor) -> torch.Tensor:
        logits = model(samples[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())

    forward = torch.compile(loss_of) if compiled else loss_of
    rates = []
    for _ in range(workload.warmup_steps + workload.timed_steps):
        started = time.perf_counter()
        loss = forward(torch.randint(VOCABULARY, (workload.batch, workload.length + 1)))
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        rates.append(workload.batch * workload.length / (time.perf_counter() - started))
    return rates[workload.warmup_steps :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", help="a Workload, as JSON")
    parser.add_argument("result", type=Path)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    rates = time_steps(Workload(**json.loads(arguments.workload)), arguments.compile)
    arguments.result.write_text(json.dumps(rates))


if __name__ == "__main__":
    main()
