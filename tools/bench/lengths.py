"""Measures memory, and the speed of attention, as the sequence grows."""

import re
import statistics
import tempfile
from pathlib import Path

from workloads import Workload, bench_parser, ceiling_gigaflops, make_dataset, measure_neox

LENGTHS = [512, 1024, 2048, 4096, 8192]


def attention_gigaflops(workload: Workload, log: str) -> float:
    """Counts the model's work, so not the scores that the backward pass computes again."""
    forward, backward = (
        float(re.findall(rf"attention_{name} +\S+ +\S+ +(\S+)", log)[0]) / 1e3
        for name in ("forward", "backward")
    )
    return 6 * workload.batch * workload.width * workload.length**2 / (forward + backward) / 1e9


def main() -> None:
    arguments = bench_parser(__doc__, rounds=7).parse_args()
    neox = arguments.build / "neox"
    ceiling = ceiling_gigaflops(arguments.build)
    print("\nTwo of Pythia-70M's blocks, with a vocabulary of 512")
    print(f"{'length':>8}{'peak MB':>10}{'attention, of ceiling':>24}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_dataset(neox, folder)
        for length in LENGTHS:
            steps = LENGTHS[-1] // length
            workload = Workload("", 2, 512, 8, 1, length, 512, warmup_steps=1, timed_steps=steps)
            rates = []
            for _ in range(arguments.rounds):
                peak = measure_neox(neox, workload, folder, {"time_operations": True}).peak_bytes
                rates.append(attention_gigaflops(workload, (folder / "log").read_text()))
            print(f"{length:8}{peak / 1e6:10.0f}{statistics.median(rates) / ceiling:24.0%}")


if __name__ == "__main__":
    main()
