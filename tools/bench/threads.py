"""A simulation of one training step on many threads, at a micro-batch of one.

The work is cut as for that many threads, but runs on one. Each task is timed, and each parallel
region is played out by list scheduling; what runs between regions counts in full. That shows
whether the tasks are many and even enough. It cannot show what real threads share: the memory's
bandwidth, the last cache, and the processor's power. A task's time is its median over the rounds,
which all do the same work, so interruptions do not count either.
"""

import heapq
import json
import os
import statistics
import sys
import tempfile
from dataclasses import astuple, dataclass, replace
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
    work: float = 0  # seconds, of the tasks and what lies between them
    elapsed: float = 0  # seconds, on all the threads
    regions: int = 0  # that have several tasks
    tasks: int = 0  # of those

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


Region = tuple[str, list[float]]  # an operation, and its tasks' seconds; serial work is one task
Step = dict[str, Cost]  # by operation


def record(command: list[str], threads: int, folder: Path) -> tuple[list[Region], list[float]]:
    """The last step, and every step's loss."""
    os.environ["SIMULATED_THREADS"] = str(threads)
    run_for_peak_memory(command, folder / "log")
    line = (folder / "log").read_text().rpartition("simulated [")[2].splitlines()[0]
    return json.loads("[" + line), [line["loss"] for line in read_metrics(folder)]


def play_region(tasks: list[float], threads: int) -> Cost:
    """As run_tasks does: a task for each thread, and then the next for whichever is free first."""
    if len(tasks) == 1 or threads == 1:
        return Cost(sum(tasks), sum(tasks))
    free_at, counter_free_at = sorted(tasks[:threads]), 0.0
    for seconds in tasks[threads:]:
        counter_free_at = max(counter_free_at, free_at[0]) + CLAIM_SECONDS
        heapq.heapreplace(free_at, counter_free_at + seconds)
    return Cost(sum(tasks), max(free_at) + REGION_SECONDS, 1, len(tasks))


def play(rounds: list[list[Region]], threads: int) -> Step:
    step: Step = {}
    for same in zip(*rounds, strict=True):
        times = zip(*(tasks for _, tasks in same), strict=True)
        cost = play_region([statistics.median(task) for task in times], threads)
        step[same[0][0]] = step.get(same[0][0], Cost()) + cost
    return step


def print_table(many: Step, one: Step, threads: int) -> None:
    print(
        f"{'':26}{'regions':>8}{'tasks':>8}{'1 thread':>10}{'tasks':>9}{f'{threads} threads':>12}"
        f"{'share':>7}{'efficiency against':>22}\n{'':42}{'ms':>10}{'ms':>9}{'ms':>12}"
        f"{'':7}{'the tasks':>12}{'1 thread':>10}"
    )
    whole = sum(many.values(), Cost())
    rows = [(name, cost, one[name]) for name, cost in many.items()]
    rows.sort(key=lambda row: -row[1].elapsed)
    for name, cost, alone in [*rows, ("the step", whole, sum(one.values(), Cost()))]:
        spent = threads * cost.elapsed
        print(
            f"{name:26}{cost.regions:8.0f}{cost.tasks:8.0f}{1e3 * alone.work:10.2f}"
            f"{1e3 * cost.work:9.2f}{1e3 * cost.elapsed:12.3f}{cost.elapsed / whole.elapsed:7.1%}"
            f"{cost.work / spent:12.0%}{alone.work / spent:10.0%}"
        )
    share = whole.regions * REGION_SECONDS / whole.elapsed
    print(f"The assumed cost of the regions is {share:.0%} of that step.")


def compare(command: list[str], threads: int, folder: Path, rounds: int) -> None:
    """Against a run that is cut for one thread, in turns, which charges for the finer cuts."""
    many, one = [], []
    for _ in range(rounds):
        regions, losses = record(command, threads, folder)
        regions_alone, losses_alone = record(command, 1, folder)
        if losses != losses_alone:
            sys.exit(f"the losses depend on the threads: {losses} against {losses_alone}")
        many.append(regions)
        one.append(regions_alone)
    print_table(play(many, threads), play(one, 1), threads)


def main() -> None:
    parser = bench_parser(__doc__, rounds=5)
    parser.add_argument("--only", choices=[workload.name for workload, _ in MODELS])
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--steps", type=int, default=1, help="to warm up, before the timed one")
    parser.add_argument("--keys", type=json.loads, default={}, help="more of the config, as JSON")
    parser.add_argument("--warm", action="store_true", help="as if workspaces stayed in cache")
    arguments = parser.parse_args()

    os.environ["OMP_NUM_THREADS"] = "1"
    if arguments.warm:
        os.environ["SIMULATED_WARM"] = "1"
    print(
        f"A SIMULATION of {arguments.threads} threads, from tasks timed on one. It assumes "
        f"{1e6 * REGION_SECONDS:g} us for each parallel region,\n{1e6 * CLAIM_SECONDS:g} us at the "
        "shared counter for each later task, and no limit to the memory's bandwidth.\n"
        f"Each task finds its workspace {'in' if arguments.warm else 'out of'} its core's cache."
    )
    neox = arguments.build / "simulated_threads"
    with tempfile.TemporaryDirectory() as name:
        make_dataset(neox, Path(name))
        for workload, keys in MODELS:
            if arguments.only not in (None, workload.name):
                continue
            print(
                f"\n{workload.name}, {workload.layers} blocks of width {workload.width}, "
                f"batch {workload.batch} x {workload.length} {arguments.keys or ''}",
                flush=True,
            )
            short = replace(workload, warmup_steps=arguments.steps, timed_steps=1)
            config = write_config(short, Path(name), keys | arguments.keys)
            command = [str(neox), "train", str(config)]
            compare(command, arguments.threads, Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
