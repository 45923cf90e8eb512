"""Small training runs through the real executable, for tests."""

import contextlib
import json
import os
import random
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
from harness import NEOX, neox

TINY = {
    "num_layers": 2,
    "hidden_size": 48,
    "num_attention_heads": 3,
    "seq_length": 40,
    "max_position_embeddings": 40,
    "pos_emb": "rotary",
    "optimizer": {"type": "Adam", "params": {"lr": 0.003, "betas": [0.9, 0.95]}},
    "warmup": 0.1,
    "train_iters": 20,
    "train_batch_size": 4,
    "eval_interval": 5,
    "eval_iters": 2,
    "tokenizer_type": "CharLevelTokenizer",
    "split": "8,1,1",
    "checkpoint_factor": 1000,
    "device": "cpu",
}
DROPOUT = {"hidden_dropout": 0.1, "attention_dropout": 0.2}

# The environment for bf16 matmuls: by this processor's instructions, or else emulated.
CPU_INFO = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "avx512_bf16" in CPU_INFO
WITH_BF16 = {"NEOX_CPU_BF16": "onednn" if "amx_bf16" in CPU_INFO else "own"}
WITH_BF16 |= {} if HAS_BF16 else {"NEOX_CPU_KERNELS": "portable"}


def make_corpus(folder):
    """Sixty documents of a toy language. Returns their data_path."""
    draw = random.Random(1)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7))) for _ in range(40)]
    documents = [" ".join(draw.choices(words, k=draw.randint(20, 200))) for _ in range(60)]
    source = folder / "corpus.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    neox(
        *("preprocess_data", "--input", source, "--output-prefix", folder / "corpus"),
        *("--tokenizer-type", "CharLevelTokenizer", "--append-eod"),
    )
    return str(folder / "corpus_text_document")


class Run:
    """TINY with some keys changed, in a folder of its own. A key set to None is left out."""

    def __init__(self, folder, corpus, **changes):
        folder.mkdir(exist_ok=True)
        self.folder, self.save, self.config = folder, folder / "save", folder / "run.json"
        paths = {"data_path": corpus, "save": self.save, "load": self.save, "log_dir": folder}
        self.keys = {k: v for k, v in (TINY | paths | changes).items() if v is not None}
        self.config.write_text(json.dumps(self.keys, indent=1, default=str))

    def train(self, status=0, threads=2, env=None, **overrides):
        """Returns what the run printed."""
        settings = [f"--set={key}={json.dumps(v, default=str)}" for key, v in overrides.items()]
        env = {"OMP_NUM_THREADS": str(threads)} | (env or {})
        return neox("train", self.config, *settings, status=status, env=env).stderr

    @contextlib.contextmanager
    def start(self, *wrapper):
        """Runs it, with what it prints in `stderr`. It never outlives the test."""
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [*wrapper, NEOX, "train", self.config]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
            deadline = threading.Timer(90, process.kill)
            deadline.start()
            try:
                yield process
                process.wait()
            finally:
                deadline.cancel()
                process.kill()

    def batch(self, step, split="train"):
        printed = neox("batch", self.config, "--step", step, "--split", split, "--ids").stdout
        return [list(map(int, line.split())) for line in printed.splitlines()]

    def metrics(self, event=None):
        """The lines of metrics.jsonl, without their timings."""
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        kept = [line for line in lines if event in (None, line["event"])]
        return [{k: v for k, v in line.items() if k != "tokens_per_sec"} for line in kept]

    def curve(self, field="loss"):
        return np.array([line[field] for line in self.metrics("train")])

    def saved_steps(self):
        numbers = (path.name[11:] for path in self.save.glob("global_step*"))
        return sorted(int(number) for number in numbers if number.isdigit())

    def tensors(self, step=None):
        """Every tensor of a checkpoint by name, the optimizer's too."""
        name = (self.save / "latest").read_text().strip() if step is None else f"global_step{step}"
        folder = self.save / name
        files = {path.name: read_safetensors(path) for path in folder.glob("*.safetensors")}
        described = json.loads((folder / "manifest.json").read_text())["tensors"]
        return {name: assemble(tensor, files) for name, tensor in described.items()}


def read_safetensors(path):
    raw = path.read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    header, data = json.loads(raw[8 : 8 + length]), raw[8 + length :]
    spans = {key: entry["data_offsets"] for key, entry in header.items() if key != "__metadata__"}
    return {key: np.frombuffer(data[begin:end], "<f4") for key, (begin, end) in spans.items()}


def assemble(tensor, files):
    slices = {}
    for piece in tensor["pieces"]:
        slices.setdefault(tuple(piece["slice"]), []).append(files[piece["file"]][piece["key"]])
    shape = [-1 if axis == tensor["axis"] else size for axis, size in enumerate(tensor["shape"])]
    parts = [np.concatenate(runs).reshape(shape) for runs in slices.values()]
    return np.concatenate(parts, tensor["axis"])


def assert_same_bits(one, other):
    assert one.metrics() == other.metrics()
    ours, theirs = one.tensors(), other.tensors()
    assert ours and ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []
