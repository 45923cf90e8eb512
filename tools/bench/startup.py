"""Measures the time from starting neox to its first step, with no index cached."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from workloads import Workload, bench_parser, preprocess_command, read_metrics, write_config

TOKENS, DOCUMENT = 100_000_000, 500
MODEL = Workload("Pythia-70M", 6, 512, 8, batch=1)


def seconds_to_start(neox: Path, folder: Path) -> float:
    """For a run of one epoch. It is the time to the end of step 1, less that step's own."""
    with tempfile.TemporaryDirectory(dir=folder) as own:
        keys = {"train_iters": TOKENS // MODEL.length - 1, "exit_interval": 1, "log_interval": 1}
        config = write_config(MODEL, folder, keys | {"log_dir": own, "data_cache_path": own})
        started = time.monotonic()
        with subprocess.Popen([neox, "train", config], stderr=subprocess.PIPE, text=True) as run:
            (ended,) = [time.monotonic() for line in run.stderr or [] if line.startswith("step ")]
        return ended - started - MODEL.length / float(read_metrics(Path(own))[0]["tokens_per_sec"])


def main() -> None:
    arguments = bench_parser(__doc__, rounds=3).parse_args()
    neox = arguments.build / "neox"
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name) / "corpus.jsonl"
        corpus.write_text((json.dumps({"text": "x" * DOCUMENT}) + "\n") * (TOKENS // DOCUMENT))
        subprocess.run(preprocess_command(neox, corpus), check=True, capture_output=True)
        times = [seconds_to_start(neox, Path(name)) for _ in range(arguments.rounds)]
    print(f"\n{MODEL.name} on {TOKENS:,} tokens starts in {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
