"""Measures what a second rank gains in speed, and what ZeRO saves in memory, on the CPU."""

import os
import tempfile
from functools import partial
from pathlib import Path

from cpu import alternate
from workloads import Workload, bench_parser, make_dataset, measure_neox, plan_of

SPEED = Workload(
    "12 layers of 512", 12, 512, 8, batch=16, length=256, warmup_steps=1, timed_steps=1
)
MEMORY = Workload("Pythia-70M", 6, 512, 8, batch=4, length=64, warmup_steps=1, timed_steps=1)
LONG = Workload("4 layers of 512", 4, 512, 8, 1, 8192, 512, warmup_steps=1, timed_steps=1)
LAYOUTS: dict[str, dict[str, object]] = {
    "one rank": {},
    "data parallel": {"num_gpus": 2},
    "with ZeRO 3": {"num_gpus": 2, "zero_stage": 3},
    "and nothing live": {
        "num_gpus": 2,
        "zero_optimization": {"stage": 3, "max_live_gradients": 0, "stage3_max_live_parameters": 0},
    },
    "tensor parallel": {"num_gpus": 2, "model_parallel_size": 2},
    "pipeline parallel": {"num_gpus": 2, "pipe_parallel_size": 2},
    "with zero_bubble": {"num_gpus": 2, "pipe_parallel_size": 2, "zero_bubble": True},
}


def compare_speed(neox: Path, folder: Path, rounds: int) -> None:
    print(f"\n{SPEED.name}, {SPEED.batch} micro-batches of {SPEED.length} tokens", flush=True)
    contenders = {
        name: partial(
            measure_neox, neox, SPEED, folder, keys | {"train_micro_batch_size_per_gpu": 1}
        )
        for name, keys in LAYOUTS.items()
    }
    results = alternate(contenders, rounds)
    print(f"{'one thread a rank':20}{'tokens/s':>10}{'speed-up':>10}")
    for name, result in results.items():
        gain = result.tokens_per_second / results["one rank"].tokens_per_second
        print(f"{name:20}{result.tokens_per_second:10,.0f}{gain:9.2f}x")


def compare_context(neox: Path, folder: Path, rounds: int) -> None:
    print(f"\n{LONG.name}, on one sample of {LONG.length} tokens", flush=True)
    layouts: dict[str, dict[str, object]] = {
        "one rank": {},
        "context parallel": {"context_parallel_size": 2},
    }
    contenders = {
        name: partial(measure_neox, neox, LONG, folder, keys) for name, keys in layouts.items()
    }
    results = alternate(contenders, rounds)
    print(
        f"{'one thread a rank':20}{'tokens/s':>10}{'speed-up':>10}"
        f"{'activations, MB':>17}{'peak, MB':>10}"
    )
    for name, result in results.items():
        gain = result.tokens_per_second / results["one rank"].tokens_per_second
        activations = plan_of(neox, LONG, folder, layouts[name])["memory"]["activations"]
        print(
            f"{name:20}{result.tokens_per_second:10,.0f}{gain:9.2f}x"
            f"{activations / 1e6:17,.0f}{result.peak_bytes / 1e6:10,.0f}"
        )


def compare_memory(neox: Path, folder: Path) -> None:
    print(f"\n{MEMORY.name} on 4 data-parallel ranks, {MEMORY.length} tokens each", flush=True)
    peaks = [
        measure_neox(neox, MEMORY, folder, {"num_gpus": 4, "zero_stage": stage}).peak_bytes
        for stage in range(4)
    ]
    for stage, peak in enumerate(peaks):
        print(f"ZeRO stage {stage}: {peak / 1e9:.2f} GB a rank, {peak / peaks[0]:.0%} of stage 0")


def main() -> None:
    arguments = bench_parser(__doc__, rounds=3).parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        make_dataset(arguments.build / "neox", Path(folder))
        compare_memory(arguments.build / "neox", Path(folder))
        compare_speed(arguments.build / "neox", Path(folder), arguments.rounds)
        compare_context(arguments.build / "neox", Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
