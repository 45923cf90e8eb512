"""Datasets and tokenizers on disk, written and read without the code under test."""

import json
import struct
from pathlib import Path

import numpy as np
from harness import neox

TYPE_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float32": 6, "uint16": 8}
CHAR_LEVEL = ("--tokenizer-type", "CharLevelTokenizer")

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SPELLINGS = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def write_dataset(prefix, documents, dtype="uint16"):
    lengths = np.array([len(document) for document in documents], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    count = len(documents)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, TYPE_CODES[dtype], count, count + 1)
    table = np.arange(count + 1, dtype="<i8")
    Path(f"{prefix}.idx").write_bytes(header + b"".join(map(bytes, (lengths, offsets, table))))
    Path(f"{prefix}.bin").write_bytes(np.concatenate(documents).astype(dtype).tobytes())
    return prefix


def read_dataset(prefix):
    index = Path(f"{prefix}.idx").read_bytes()
    code, count = struct.unpack_from("<BQ", index, 17)
    dtype = next(name for name in TYPE_CODES if TYPE_CODES[name] == code)
    ends = np.cumsum(np.frombuffer(index, "<i4", count, 34))
    return [part.tolist() for part in np.split(np.fromfile(f"{prefix}.bin", dtype), ends[:-1])]


def dataset_bytes(prefix):
    return Path(f"{prefix}.idx").read_bytes(), Path(f"{prefix}.bin").read_bytes()


def spell(text):
    return "".join(SPELLINGS[byte] for byte in text.encode())


def write_tokenizer(folder, merges=(), extra_tokens=()):
    """Ids are the bytes, <|endoftext|> (256), what each merge makes, then the extra tokens."""
    tokens = [SPELLINGS[byte] for byte in range(256)] + ["<|endoftext|>"]
    tokens += [spell(left + right) for left, right in merges] + list(extra_tokens)
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    lines = ["#version: 0.2", *(f"{spell(left)} {spell(right)}" for left, right in merges)]
    (folder / "vocab.json").write_text(json.dumps(vocabulary, indent=0))
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return gpt2_flags(folder)


def gpt2_flags(folder):
    files = ("--vocab-file", folder / "vocab.json", "--merge-file", folder / "merges.txt")
    return ("--tokenizer-type", "GPT2BPETokenizer", *files)


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def preprocess(folder, source, *flags, status=0):
    """Writes into FOLDER/out, and returns the process."""
    prefix = folder / "out" / "corpus"
    return neox(
        "preprocess_data", "--input", source, "--output-prefix", prefix, *flags, status=status
    )


def output(folder, key="text"):
    return folder / "out" / f"corpus_{key}_document"


def encode(folder, texts, flags):
    preprocess(folder, write_jsonl(folder / "texts.jsonl", texts), *flags)
    return read_dataset(output(folder))


def texts_in(folder, key="text"):
    return [bytes(document).decode() for document in read_dataset(output(folder, key))]


def convert(folder, name, contents, *flags, status=0):
    (folder / name).write_bytes(contents)
    return preprocess(folder, folder / name, *CHAR_LEVEL, *flags, status=status)


def count_of(name, process):
    return next(line.split()[-1] for line in process.stdout.splitlines() if name in line)
