"""The models that are timed, and running neox or PyTorch on one of them."""

import json
import os
import random
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

VOCABULARY = 50304


@dataclass(frozen=True)
class Workload:
    name: str
    layers: int
    width: int
    heads: int
    batch: int
    length: int = 1024
    warmup_steps: int = 2
    timed_steps: int = 5

    @property
    def flops_per_token(self) -> float:
        """The model's own work: 6 for each weight of a matrix product, and causal attention."""
        weights = 12 * self.layers * self.width**2 + VOCABULARY * self.width
        return 6 * weights + 6 * self.layers * self.width * self.length


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    peak_bytes: int


def run_for_peak_memory(command: list[str], log: Path) -> int:
    """Runs a command with its output in `log`, and returns its peak resident memory."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-4000:]}")
    return usage.ru_maxrss * 1024


def make_dataset(neox: Path, folder: Path) -> None:
    """Speed does not depend on the text, so random letters stand in for it."""
    letters = random.Random(0).choices("abcdefghijklmnopqrstuvwxyz ", k=1 << 20)
    (folder / "corpus.txt").write_text("".join(letters))
    command = [str(neox), "preprocess_data", "--tokenizer-type", "CharLevelTokenizer"]
    command += ["--input", str(folder / "corpus.txt"), "--output-prefix", str(folder / "corpus")]
    run_for_peak_memory(command, folder / "log")


def neox_config(workload: Workload, folder: Path) -> dict[str, object]:
    return {
        "num_layers": workload.layers,
        "hidden_size": workload.width,
        "num_attention_heads": workload.heads,
        "seq_length": workload.length,
        "max_position_embeddings": workload.length,
        "make_vocab_size_divisible_by": VOCABULARY,
        "pos_emb": "rotary",
        "rotary_pct": 0.25,
        "gpt_j_residual": True,
        "no_weight_tying": True,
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


def measure_neox(neox: Path, workload: Workload, folder: Path) -> Measurement:
    config = folder / "config.json"
    config.write_text(json.dumps(neox_config(workload, folder)))
    peak = run_for_peak_memory([str(neox), "train", str(config)], folder / "log")
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    rates = [step["tokens_per_sec"] for step in steps[workload.warmup_steps :]]
    return Measurement(statistics.median(rates), peak)


def measure_pytorch(workload: Workload, compiled: bool, folder: Path) -> Measurement:
    result = folder / "pytorch.json"
    command = [sys.executable, str(Path(__file__).with_name("pytorch_peer.py"))]
    command += [json.dumps(asdict(workload)), str(result)] + (["--compile"] if compiled else [])
    peak = run_for_peak_memory(command, folder / "log")
    return Measurement(statistics.median(json.loads(result.read_text())), peak)
