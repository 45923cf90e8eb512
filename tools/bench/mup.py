"""Sweeps the learning rate at three widths, with muP and without, on a dictionary's characters."""

import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workloads import (
    Workload,
    bench_parser,
    preprocess_command,
    read_metrics,
    run_for_peak_memory,
    write_config,
)
from workloads.gcide import entries, read_gcide

WIDTHS = [64, 128, 256]
EXPONENTS = range(-10, -3)  # of the rates, to base 2
HEAD_DIM = 32


@dataclass(frozen=True)
class Sweep:
    neox: Path
    folder: Path
    steps: int

    def make_dataset(self) -> None:
        source = self.folder / "corpus.jsonl"
        texts = entries(read_gcide(characters=4_000_000))
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = [*preprocess_command(self.neox, source), "--append-eod"]
        run_for_peak_memory(command, self.folder / "log")

    def loss(self, has_mup: bool, width: int, exponent: int) -> float:
        """On held-out text, at the end. Infinite if the run diverges."""
        folder = self.folder / f"{has_mup}-{width}-{exponent}"
        folder.mkdir()
        workload = Workload("", 2, width, width // HEAD_DIM, 8, length=64, vocabulary=512)
        keys: dict[str, object] = {
            "data_path": str(self.folder / "corpus_text_document"),
            "split": "9,1,0",
            "train_iters": self.steps,
            "eval_iters": 16,
            "warmup": 0.1,
            "weight_decay": 0,
            "init_method": "small_init",
            "output_layer_init_method": "wang_init",
            "optimizer": {"type": "Adam", "params": {"lr": 2.0**exponent, "betas": [0.9, 0.95]}},
        }
        if has_mup:
            keys |= {"use_mup": True, "mup_base_hidden_size": WIDTHS[0]}
            keys |= {"mup_attn_temp": HEAD_DIM**-0.5}  # so that at the base width the two agree
        command = [str(self.neox), "train", str(write_config(workload, folder, keys))]
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.run(command, env=env, capture_output=True, text=True)
        if process.returncode != 0:
            if "has not been finite" not in process.stderr:
                sys.exit(process.stderr)
            return math.inf
        loss = read_metrics(folder)[-1]["loss"]
        return float(loss) if isinstance(loss, float) else math.inf


def main() -> None:
    parser = bench_parser(__doc__)
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    print("\nValidation loss of two of Pythia's blocks, by learning rate")
    print(f"{'':14}" + "".join(f"{f'2^{exponent}':>8}" for exponent in EXPONENTS) + f"{'best':>8}")
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(cores) as pool:
        sweep = Sweep(arguments.build / "neox", Path(name), arguments.steps)
        sweep.make_dataset()
        rows = {
            (has_mup, width): [pool.submit(sweep.loss, has_mup, width, e) for e in EXPONENTS]
            for has_mup in (True, False)
            for width in WIDTHS
        }
        for (has_mup, width), runs in rows.items():
            losses = [run.result() for run in runs]
            best = EXPONENTS[losses.index(min(losses))]
            cells = "".join(f"{loss:8.3f}" for loss in losses)
            print(f"{'muP' if has_mup else 'standard':9}{width:5}{cells}{f'2^{best}':>8}")


if __name__ == "__main__":
    main()
