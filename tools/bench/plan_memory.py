"""Compares `neox plan` with the peak memory that runs really take on the CPU."""

import sys
import tempfile
from pathlib import Path

from workloads import Workload, bench_parser, make_dataset, measure_neox, plan_of

TOLERANCE = 0.05
PYTHIA = Workload("Pythia-70M", 6, 512, 8, batch=2, length=1024, warmup_steps=0, timed_steps=1)
LAYOUTS: dict[str, dict[str, object]] = {
    "one rank": {},
    "data 2, ZeRO 3": {"num_gpus": 2, "zero_stage": 3, "checkpoint_activations": True},
    "tensor 2 x pipeline 2": {
        "num_gpus": 4,
        "model_parallel_size": 2,
        "pipe_parallel_size": 2,
        "train_micro_batch_size_per_gpu": 1,
    },
}
# A step of one takes a minute. Its shape is that of Llama 2 7B, with a quarter of the layers.
LLAMA = Workload("A 1.9B Llama", 8, 4096, 32, 1, 1024, 32000, warmup_steps=0, timed_steps=1)
QLORA: dict[str, object] = {
    "norm": "rmsnorm",
    "activation": "swiglu",
    "ffn_hidden_size": 11008,
    "rotary_pct": 1,
    "gpt_j_residual": False,
    "use_bias_in_attn_linear": False,
    "use_bias_in_mlp": False,
    "lora": {"r": 16},
    "frozen_precision": "nf4",
    "checkpoint_activations": True,
}
RUNS = [(PYTHIA, name, keys) for name, keys in LAYOUTS.items()] + [(LLAMA, "QLoRA", QLORA)]


def main() -> None:
    neox = bench_parser(__doc__).parse_args().build / "neox"
    print("\nThe largest rank, on samples of 1,024 tokens")
    print(f"{'':36}{'planned':>12}{'measured':>12}{'error':>8}", flush=True)
    errors = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        make_dataset(neox, folder)
        for workload, name, keys in RUNS:
            measured = measure_neox(neox, workload, folder, keys).peak_bytes
            planned = plan_of(neox, workload, folder, keys)["peak_bytes_per_rank"]
            errors.append(planned / measured - 1)
            sizes = f"{planned / 2**20:8,.0f} MiB{measured / 2**20:8,.0f} MiB"
            print(f"{workload.name + ', ' + name:36}{sizes}{errors[-1]:+8.1%}", flush=True)
    if max(map(abs, errors)) > TOLERANCE:
        sys.exit(f"a plan is more than {TOLERANCE:.0%} off")


if __name__ == "__main__":
    main()
