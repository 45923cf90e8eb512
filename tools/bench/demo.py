"""Times `make demo` from an empty build folder, and prints its samples."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import bench_parser, read_metrics


def run_demo(build: Path) -> list[tuple[float, str]]:
    """Each line that it prints, after the seconds at which it came."""
    # As a user starts it, without the flags and variables of `make bench`.
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}
    command = ["make", "demo", f"BUILD={build}"]
    started = time.monotonic()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as make:
        lines = [(time.monotonic() - started, line) for line in make.stdout or []]
    if make.returncode != 0:
        sys.exit("make demo failed:\n" + "".join(line for _, line in lines[-40:]))
    return lines


def main() -> None:
    bench_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = run_demo(Path(folder))
        metrics = read_metrics(Path(folder) / "demo/logs")
    loss = [record["loss"] for record in metrics if record["event"] == "validation"][-1]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    commands = [index for index, (_, line) in enumerate(lines) if line.startswith("$ ")]
    began = {lines[index][1].split()[2]: lines[index][0] for index in commands}

    print(
        f"\nmake demo on {len(os.sched_getaffinity(0))} cores: {lines[-1][0]:.0f} s, "
        f"and {usage.ru_utime + usage.ru_stime:.0f} s of CPU time"
    )
    print(f"  building  {began['train-tokenizer']:4.0f} s")
    print(f"  training  {began['report'] - began['train']:4.0f} s")
    print(f"The validation loss is {loss:.3f}, and the samples are:\n")
    print("".join(line for _, line in lines[commands[-1] + 1 :]), end="")


if __name__ == "__main__":
    main()
