"""Our token ids against Hugging Face's."""

import gzip
import json
import random
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from checkpoint.handmade import tiny_model, write_checkpoint
from data.files import CHAR_LEVEL, encode, gpt2_flags, output, preprocess
from harness import neox
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")


@pytest.fixture(scope="module")
def gpt2_folder():
    names = ("vocab.json", "merges.txt", "tokenizer.json")
    return Path([hf_hub_download("openai-community/gpt2", name) for name in names][0]).parent


@pytest.fixture(scope="module")
def gpt2(gpt2_folder):
    tokenizer = Tokenizer.from_file(str(gpt2_folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # as text, like GPT-NeoX
    return tokenizer


def random_texts(count):
    """The characters are old enough for the Unicode tables of any PCRE2 to agree on them."""
    generator = random.Random(2)
    old = [c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.category(c) not in "Cn Cs"]
    groups = [
        old,
        old[:128],
        old[:2000],
        [c for c in old if c.isspace()] + list("\u180e\u200b\ufeff"),
        [c for c in old if unicodedata.combining(c) or c.isnumeric()],
        [chr(c) for c in range(0x1F600, 0x1F650)] + ["\u200d", "\ufe0f"],
        [" ", "  ", "\n", "\r\n", "'", "'s", "'S", "'re", "'ll", "the", "42", "<|endoftext|>", "Ā"],
    ]
    return [
        "".join(
            "".join(generator.choices(generator.choice(groups), k=generator.randint(1, 5)))
            for _ in range(generator.randint(1, 20))
        )
        for _ in range(count)
    ]


def test_random_unicode(tmp_path, gpt2_folder, gpt2):
    texts = [*random_texts(10000), "the" * 30000, " " * 5000 + "=" * 5000]
    expected = [encoding.ids for encoding in gpt2.encode_batch_fast(texts)]
    assert encode(tmp_path, texts, gpt2_flags(gpt2_folder)) == expected


def test_all_of_gcide(tmp_path, gpt2_folder, gpt2):
    if not GCIDE.exists():
        pytest.skip("Debian's dict-gcide is not installed")
    preprocess(tmp_path, GCIDE, *gpt2_flags(gpt2_folder), "--skip-bad")
    # In one piece the text takes the peer gigabytes. A word always ends between "]" and a newline.
    pieces = re.split(
        r"(?<=\])(?=\n\n)", gzip.decompress(GCIDE.read_bytes()).decode(errors="replace")
    )
    batches = (gpt2.encode_batch_fast(pieces[i : i + 5000]) for i in range(0, len(pieces), 5000))
    expected = np.fromiter((id for batch in batches for one in batch for id in one.ids), "uint16")
    assert np.array_equal(np.fromfile(f"{output(tmp_path)}.bin", "uint16"), expected)


USE_EXPORT = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
ids = tokenizer(json.load(sys.stdin))["input_ids"]
json.dump([len(tokenizer), tokenizer.eos_token_id, ids, tokenizer.batch_decode(ids)], sys.stdout)
"""


@pytest.mark.parametrize("kind, size, eod", [("gpt2", 50257, 50256), ("char", 512, 0)])
def test_an_export_loads_quietly_and_agrees(tmp_path, gpt2_folder, kind, size, eod):
    flags = gpt2_flags(gpt2_folder) if kind == "gpt2" else CHAR_LEVEL
    files = {path.name: path.read_text("utf-8") for path in flags[3::2]}
    config, weights = tiny_model(padded_vocab_size=size, tokenizer_type=flags[1])
    stored = {"type": flags[1], "files": files}
    checkpoint = write_checkpoint(tmp_path / "save", weights, config=config, tokenizer=stored)
    neox("export", checkpoint, tmp_path / "model")

    texts = random_texts(500)
    command = [sys.executable, "-c", USE_EXPORT, tmp_path / "model"]
    process = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
    assert process.stderr == ""
    assert json.loads(process.stdout) == [size, eod, encode(tmp_path, texts, flags), texts]
