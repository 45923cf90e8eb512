"""Times training on the CPU: neox, eager PyTorch, compiled PyTorch and JAX, in alternation."""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

from workloads import (
    Measurement,
    Workload,
    bench_parser,
    ceiling_gigaflops,
    make_dataset,
    measure_jax,
    measure_neox,
    measure_pytorch,
    plan_of,
    read_metrics,
    read_run,
)

WORKLOADS = [
    Workload("Pythia-14M", layers=6, width=128, heads=4, batch=2),
    Workload("Pythia-70M", layers=6, width=512, heads=8, batch=2, timed_steps=3),
    Workload("Pythia-160M", layers=12, width=768, heads=12, batch=1, timed_steps=3),
]


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else os.uname().machine


def alternate(
    contenders: Mapping[str, Callable[[], Measurement]], rounds: int
) -> dict[str, Measurement]:
    """Taking turns spreads the machine's changes of mood over all of the contenders."""
    runs: dict[str, list[Measurement]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            runs[name].append(measure())
            print(f"  {name}: {runs[name][-1].tokens_per_second:,.0f} tokens/s", file=sys.stderr)
    return {
        name: Measurement(
            statistics.median(run.tokens_per_second for run in its_runs),
            statistics.median_low(run.peak_bytes for run in its_runs),
        )
        for name, its_runs in runs.items()
    }


def compare(build: Path, workload: Workload, folder: Path, rounds: int, with_peers: bool) -> None:
    print(f"\n{workload.name}, batch {workload.batch} x {workload.length}", flush=True)
    neox, ceilings, losses = build / "neox", [], {}

    def measure_ours(precision: str) -> Measurement:
        """A shared machine's pace changes by the minute, so the ceiling is taken on either side."""
        ceilings.append(ceiling_gigaflops(build))
        measurement = measure_neox(neox, workload, folder, {"precision": precision})
        ceilings.append(ceiling_gigaflops(build))
        losses[precision] = read_metrics(folder)[-1]["loss"]
        return measurement

    contenders = {"neox": lambda: measure_ours("fp32")}
    if plan_of(neox, workload, folder, {"precision": "bfloat16"})["precision"] == "bfloat16":
        contenders["neox, bf16"] = lambda: measure_ours("bfloat16")
    peers = {
        "PyTorch, eager": lambda: measure_pytorch(workload, False, folder),
        "PyTorch, compiled": lambda: measure_pytorch(workload, True, folder),
        "JAX": lambda: measure_jax(workload, folder),
    }
    results = alternate(contenders | (peers if with_peers else {}), rounds)
    ceiling, flops_per_token = statistics.median(ceilings), read_run(folder)["flops_per_token"]
    print(f"FMA ceiling {ceiling:.0f} GFLOP/s, from {min(ceilings):.0f} to {max(ceilings):.0f}")
    print(f"{'':20}{'tokens/s':>10}{'of ceiling':>12}{'peak memory':>14}")
    for name, result in results.items():
        share = result.tokens_per_second * flops_per_token / 1e9 / ceiling
        gigabytes = result.peak_bytes / 1e9
        print(f"{name:20}{result.tokens_per_second:10,.0f}{share:12.0%}{gigabytes:11.2f} GB")
    ours = results["neox"]
    if with_peers:
        speed = ours.tokens_per_second / max(results[name].tokens_per_second for name in peers)
        memory = ours.peak_bytes / min(results[name].peak_bytes for name in peers)
        print(f"neox: {speed:.2f}x the speed of the fastest, in {memory:.2f}x the least memory")
    if "neox, bf16" in results:
        speed = results["neox, bf16"].tokens_per_second / ours.tokens_per_second
        change = losses["bfloat16"] / losses["fp32"] - 1
        print(f"bf16: {speed:.2f}x the speed of fp32, with a last loss {change:+.3%} from its")


def main() -> None:
    parser = bench_parser(__doc__, rounds=3)
    parser.add_argument("--only", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()

    threads = os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    print(f"{processor_name()}, {threads} threads; medians of {arguments.rounds} rounds")
    print(f"PyTorch {version('torch')} and JAX {version('jax')}, in fp32")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_dataset(arguments.build / "neox", folder)
        for workload in WORKLOADS:
            if arguments.only in (None, workload.name):
                compare(arguments.build, workload, folder, arguments.rounds, not arguments.no_peers)


if __name__ == "__main__":
    main()
