"""Measures how long a save holds up training, and whether memory grows over a long run."""

import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from workloads import Workload, bench_parser, make_dataset, measure_neox, write_config

LARGE = Workload("Pythia-160M", 12, 768, 12, batch=1, length=512, warmup_steps=1, timed_steps=3)
TINY = Workload("tiny", 2, 32, 2, batch=2, length=16, vocabulary=512, timed_steps=9998)


def seconds_held_up(neox: Path, folder: Path, in_background: bool) -> float:
    """For a save after the first step, with enough steps after it to finish in."""
    with tempfile.TemporaryDirectory(dir=folder) as save:
        keys = {"save": save, "extra_save_iters": [1], "async_save": in_background}
        measure_neox(neox, LARGE, folder, keys)
    (seconds,) = re.findall(
        r"step1, which held up the run for (\S+) s", (folder / "log").read_text()
    )
    return float(seconds)


def resident_kilobytes(neox: Path, folder: Path) -> dict[int, int]:
    """By step, for a run that saves all the way."""
    keys = {"save": str(folder / "save"), "checkpoint_factor": 50, "keep_last_n_checkpoints": 2}
    keys |= {"log_interval": 1000, "tensorboard_dir": str(folder / "events")}
    config = write_config(TINY, folder, keys | {"train_iters": 10500})
    sizes = {}
    with subprocess.Popen([neox, "train", config], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or []:
            if step := re.match(r"step +(1000|10000)/", line):
                status = Path(f"/proc/{process.pid}/status").read_text()
                sizes[int(step[1])] = int(re.findall(r"RssAnon:\s*(\d+)", status)[0])
    return sizes


def main() -> None:
    arguments = bench_parser(__doc__, rounds=3).parse_args()
    neox = arguments.build / "neox"
    # Beside the build, since the usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=arguments.build) as name:
        folder = Path(name)
        make_dataset(neox, folder)
        pairs = [
            (seconds_held_up(neox, folder, True), seconds_held_up(neox, folder, False))
            for _ in range(arguments.rounds)
        ]
        background, blocking = map(statistics.median, zip(*pairs, strict=True))
        print(f"\nSaving {LARGE.name} holds up training for {background:.2f} s in the background,")
        print(f"and {blocking:.2f} s otherwise: {background / blocking:.0%}")
        for step, size in resident_kilobytes(neox, folder).items():
            print(f"A tiny run that saves every 50 steps, at step {step:,}: {size:,} kB")


if __name__ == "__main__":
    main()
