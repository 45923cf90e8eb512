"""A simulation of one training step on many threads, at a micro-batch of one.

The work is cut as for that many threads, but runs on one. Each task is timed, and each parallel
region is played out by list scheduling; what runs between regions counts in full. That shows
whether the tasks are many and even enough. It cannot show what real threads share: the memory's
bandwidth, the last cache, and the processor's power.
"""

import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from experts import LLAMA, models
from mamba import KEYS as MAMBA
from workloads import (
    Workload,
    bench_parser,
    make_dataset,
    read_metrics,
    run_for_peak_memory,
    write_config,
)

REGION_SECONDS = 10e-6  # assumed: to wake the threads, and to wait for the last
CLAIM_SECONDS = 0.1e-6  # assumed: to take a task from the shared counter, one thread at a time
EXPERTS = Workload("Experts", 4, 512, 8, batch=1, vocabulary=8192)
MODELS: list[tuple[Workload, dict[str, object]]] = [
    (Workload("Pythia-14M", 6, 128, 4, batch=1), {}),
    (Workload("Pythia-70M", 6, 512, 8, batch=1), {}),
    (Workload("Pythia-160M", 12, 768, 12, batch=1), {}),
    (
        Workload("Llama", 4, 1024, 16, batch=1, vocabulary=8192),
        LLAMA | {"num_kv_heads": 4, "ffn_hidden_size": 2816},
    ),
    (EXPERTS, models(EXPERTS)["experts"]),
    (Workload("Mamba", 4, 768, 1, batch=1, vocabulary=8192), MAMBA),
]


@dataclass(frozen=True)
class Cost:
    work: float  # seconds, of the tasks and what lies between them
    elapsed: float  # seconds, on all the threads
    regions: float
    tasks: float


Step = dict[str, Cost]  # by operation


def simulate(command: list[str], threads: int, folder: Path) -> tuple[list[Step], list[float]]:
    """The steps after the first, and every step's loss."""
    os.environ["SIMULATED_THREADS"] = str(threads)
    run_for_peak_memory(command, folder / "log")
    lines = [line.partition("simulated {") for line in (folder / "log").read_text().splitlines()]
    steps = [json.loads("{" + rest) for _, found, rest in lines if found]
    costs = [{name: Cost(*row) for name, row in step.items()} for step in steps[1:]]
    return costs, [line["loss"] for line in read_metrics(folder)]


def median_step(steps: list[Step]) -> Step:
    """Operation by operation, so that one interruption does not count as a slow task."""

    def median(name: str, field: str) -> float:
        return float(statistics.median(getattr(step[name], field) for step in steps))

    fields = Cost.__dataclass_fields__
    return {name: Cost(*(median(name, field) for field in fields)) for name in steps[0]}


def total(step: Step) -> Cost:
    fields = Cost.__dataclass_fields__
    return Cost(*(sum(getattr(cost, field) for cost in step.values()) for field in fields))


def print_table(many: Step, one: Step, threads: int) -> None:
    print(
        f"{'':26}{'regions':>8}{'tasks':>8}{'1 thread':>10}{'tasks':>9}{f'{threads} threads':>12}"
        f"{'share':>7}{'efficiency against':>22}\n{'':42}{'ms':>10}{'ms':>9}{'ms':>12}"
        f"{'':7}{'the tasks':>12}{'1 thread':>10}"
    )
    whole = total(many)
    rows = [(name, cost, one[name]) for name, cost in many.items()]
    rows.sort(key=lambda row: -row[1].elapsed)
    for name, cost, alone in [*rows, ("the step", whole, total(one))]:
        spent = threads * cost.elapsed
        print(
            f"{name:26}{cost.regions:8.0f}{cost.tasks:8.0f}{1e3 * alone.work:10.2f}"
            f"{1e3 * cost.work:9.2f}{1e3 * cost.elapsed:12.3f}{cost.elapsed / whole.elapsed:7.1%}"
            f"{cost.work / spent:12.0%}{alone.work / spent:10.0%}"
        )


def compare(command: list[str], threads: int, folder: Path, rounds: int) -> None:
    """Against a run that is cut for one thread, in turns, which charges for the finer cuts."""
    many: list[Step] = []
    one: list[Step] = []
    for _ in range(rounds):
        steps, losses = simulate(command, threads, folder)
        steps_alone, losses_alone = simulate(command, 1, folder)
        if losses != losses_alone:
            sys.exit(f"the losses depend on the threads: {losses} against {losses_alone}")
        many += steps
        one += steps_alone
    print_table(median_step(many), median_step(one), threads)


def main() -> None:
    parser = bench_parser(__doc__, rounds=3)
    parser.add_argument("--only", choices=[workload.name for workload, _ in MODELS])
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--steps", type=int, default=2, help="timed in each round")
    parser.add_argument("--keys", type=json.loads, default={}, help="more of the config, as JSON")
    arguments = parser.parse_args()

    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["SIMULATED_REGION_SECONDS"] = str(REGION_SECONDS)
    os.environ["SIMULATED_CLAIM_SECONDS"] = str(CLAIM_SECONDS)
    print(
        f"A SIMULATION of {arguments.threads} threads, from tasks timed on one. It assumes "
        f"{1e6 * REGION_SECONDS:g} us for each parallel region,\n{1e6 * CLAIM_SECONDS:g} us at the "
        "shared counter for each task, and no limit to the memory's bandwidth."
    )
    neox = arguments.build / "simulated_threads"
    with tempfile.TemporaryDirectory() as name:
        make_dataset(neox, Path(name))
        for workload, keys in MODELS:
            if arguments.only not in (None, workload.name):
                continue
            print(
                f"\n{workload.name}, {workload.layers} blocks of width {workload.width}, "
                f"batch {workload.batch} x {workload.length}",
                flush=True,
            )
            short = replace(workload, warmup_steps=1, timed_steps=arguments.steps)
            config = write_config(short, Path(name), keys | arguments.keys)
            command = [str(neox), "train", str(config)]
            compare(command, arguments.threads, Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
