"""The models that the benchmarks and the GPU check time, and running neox or a peer on one."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

NO_GPU_STATUS = 77  # how the peer exits when its PyTorch cannot use a GPU


@dataclass(frozen=True)
class Workload:
    name: str
    layers: int
    width: int
    heads: int
    batch: int
    length: int = 1024
    vocabulary: int = 50304
    warmup_steps: int = 2
    timed_steps: int = 5
    gpt2: bool = False  # learned positions, sequential blocks and tied embeddings; else Pythia's


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    peak_bytes: int


def bench_parser(description: str | None, rounds: int | None = None) -> argparse.ArgumentParser:
    """The flags that the parts of `make bench` share. `rounds` is a default, if it takes turns."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, default=Path("build"))
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def ceiling_gigaflops(build: Path) -> float:
    return float(subprocess.check_output([build / "fma_ceiling"]))


def run_for_peak_memory(command: list[str], log: Path) -> int:
    """Runs a command with its output in `log`, and returns its peak resident memory."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-4000:]}")
    return usage.ru_maxrss * 1024


def preprocess_command(neox: Path, source: Path) -> list[str]:
    """Makes the dataset that neox_config names, in the folder of `source`."""
    command = [str(neox), "preprocess_data", "--tokenizer-type", "CharLevelTokenizer"]
    return command + ["--input", str(source), "--output-prefix", str(source.with_name("corpus"))]


def make_dataset(neox: Path, folder: Path) -> None:
    """Speed does not depend on the text, so random letters stand in for it."""
    letters = random.Random(0).choices("abcdefghijklmnopqrstuvwxyz ", k=1 << 20)
    (folder / "corpus.txt").write_text("".join(letters))
    run_for_peak_memory(preprocess_command(neox, folder / "corpus.txt"), folder / "log")


def neox_config(workload: Workload, folder: Path) -> dict[str, object]:
    pythia = {
        "pos_emb": "rotary",
        "rotary_pct": 0.25,
        "gpt_j_residual": True,
        "no_weight_tying": True,
    }
    return {
        "num_layers": workload.layers,
        "hidden_size": workload.width,
        "num_attention_heads": workload.heads,
        "seq_length": workload.length,
        "max_position_embeddings": workload.length,
        "make_vocab_size_divisible_by": workload.vocabulary,
        **({"pos_emb": "learned"} if workload.gpt2 else pythia),
        "bias_gelu_fusion": True,
        "optimizer": {"type": "Adam", "params": {"lr": 1e-4, "betas": [0.9, 0.95]}},
        "train_batch_size": workload.batch,
        "train_iters": workload.warmup_steps + workload.timed_steps,
        "eval_iters": 0,
        "tokenizer_type": "CharLevelTokenizer",
        "data_path": str(folder / "corpus_text_document"),
        "split": "1,0,0",
        "log_dir": str(folder),
        "device": "cpu",
    }


def write_config(workload: Workload, folder: Path, keys: Mapping[str, object]) -> Path:
    config = folder / "config.json"
    config.write_text(json.dumps({**neox_config(workload, folder), **keys}))
    return config


def plan_of(
    neox: Path, workload: Workload, folder: Path, keys: Mapping[str, object]
) -> dict[str, Any]:
    printed = subprocess.check_output(
        [neox, "plan", write_config(workload, folder, keys), "--json"]
    )
    plan: dict[str, Any] = json.loads(printed)
    return plan


def read_metrics(log_dir: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (log_dir / "metrics.jsonl").read_text().splitlines()]


def read_run(log_dir: Path) -> dict[str, Any]:
    """What neox says of a run, with its flops_per_token and peak_flops_per_rank."""
    description: dict[str, Any] = json.loads((log_dir / "metrics.run.json").read_text())
    return description


def neox_rate(workload: Workload, log_dir: Path) -> float:
    steps = read_metrics(log_dir)[workload.warmup_steps :]
    return statistics.median(float(step["tokens_per_sec"]) for step in steps)


def peer_command(workload: Workload, result: Path, *flags: str, peer: str = "pytorch") -> list[str]:
    script = [sys.executable, "-m", f"workloads.{peer}_peer"]
    return [*script, json.dumps(asdict(workload)), str(result), *flags]


def read_peer_result(result: Path) -> Measurement:
    """Its memory is the GPU's, so 0 on a CPU."""
    return Measurement(**json.loads(result.read_text()))


def measure_neox(
    neox: Path, workload: Workload, folder: Path, keys: dict[str, object] | None = None
) -> Measurement:
    """With several ranks, the memory is that of the largest."""
    config = write_config(workload, folder, keys or {})
    peak = run_for_peak_memory([str(neox), "train", str(config)], folder / "log")
    return Measurement(neox_rate(workload, folder), peak)


def measure_peer(peer: str, workload: Workload, folder: Path, *flags: str) -> Measurement:
    result = folder / f"{peer}.json"
    peak = run_for_peak_memory(peer_command(workload, result, *flags, peer=peer), folder / "log")
    return Measurement(read_peer_result(result).tokens_per_second, peak)


def measure_pytorch(workload: Workload, compiled: bool, folder: Path) -> Measurement:
    return measure_peer("pytorch", workload, folder, *(["--compile"] if compiled else []))


def measure_jax(workload: Workload, folder: Path) -> Measurement:
    return measure_peer("jax", workload, folder)
