"""`neox batch` on a small run, for the tests of the samples' order."""

import json
import math

import numpy as np
from harness import neox

RUN = {"seq_length": 16, "train_iters": 20, "train_batch_size": 4, "eval_iters": 2}
RUN |= {"eval_interval": 10, "tokenizer_type": "CharLevelTokenizer"}


def batch(folder, keys, *flags, step=1, status=0):
    (folder / "run.yml").write_text(json.dumps(RUN | keys, default=str, indent=0))
    return neox("batch", folder / "run.yml", "--step", step, *flags, status=status)


def samples(folder, keys, steps, split="train", flag="--ids"):
    runs = [batch(folder, keys, flag, "--split", split, step=step) for step in steps]
    return [list(map(int, line.split())) for run in runs for line in run.stdout.splitlines()]


def refusal(folder, keys, *flags):
    return batch(folder, keys, *flags, status=2).stderr


def path_lists(*prefixes):
    return {f"{split}_data_paths": prefixes for split in ("train", "valid", "test")}


def random_documents(seed, count, longest):
    generator = np.random.default_rng(seed)
    return [generator.integers(1, 128, generator.integers(longest)) for _ in range(count)]


def numpy_order(documents, wanted, length, seed):
    epochs = math.ceil((wanted * length + 1) / sum(map(len, documents)))
    generator = np.random.RandomState(seed)
    order = generator.permutation(np.tile(np.arange(len(documents)), epochs))
    stream = np.concatenate([documents[i] for i in order]).tolist()
    starts = generator.permutation((len(stream) - 1) // length) * length
    return [stream[start : start + length + 1] for start in starts]
