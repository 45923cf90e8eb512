"""Measures memory, and the speed of attention, as the sequence grows."""

import re
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from workloads import (
    Workload,
    bench_parser,
    ceiling_gigaflops,
    make_dataset,
    measure_neox,
    plan_of,
)

LENGTHS = [512, 1024, 2048, 4096, 8192]


def flops_per_token(neox: Path, workload: Workload, folder: Path) -> float:
    return float(plan_of(neox, workload, folder, {})["flops_per_token"])


def attention_flops(neox: Path, workload: Workload, folder: Path) -> float:
    """Of one layer in one step, by neox's count. Twice the length doubles it, and nothing else."""
    longer = replace(workload, length=2 * workload.length)
    per_token = flops_per_token(neox, longer, folder) - flops_per_token(neox, workload, folder)
    return per_token * workload.batch * workload.length / workload.layers


def attention_seconds(log: str) -> float:
    forward, backward = (
        float(re.findall(rf"attention_{name} +\S+ +\S+ +(\S+)", log)[0]) / 1e3
        for name in ("forward", "backward")
    )
    return forward + backward


def main() -> None:
    arguments = bench_parser(__doc__, rounds=7).parse_args()
    neox = arguments.build / "neox"
    print("\nTwo of Pythia-70M's blocks, with a vocabulary of 512")
    print(f"{'length':>8}{'peak MB':>10}{'attention, of ceiling':>24}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_dataset(neox, folder)
        for length in LENGTHS:
            steps = LENGTHS[-1] // length
            workload = Workload("", 2, 512, 8, 1, length, 512, warmup_steps=1, timed_steps=steps)
            gigaflops = attention_flops(neox, workload, folder) / 1e9
            shares, ceilings = [], [ceiling_gigaflops(arguments.build)]
            for _ in range(arguments.rounds):
                peak = measure_neox(neox, workload, folder, {"time_operations": True}).peak_bytes
                rate = gigaflops / attention_seconds((folder / "log").read_text())
                ceilings.append(ceiling_gigaflops(arguments.build))
                shares.append(rate / statistics.mean(ceilings[-2:]))
            print(f"{length:8}{peak / 1e6:10.0f}{statistics.median(shares):24.0%}")


if __name__ == "__main__":
    main()
