"""Our token ids against those of tokenizers, sentencepiece and tiktoken."""

import gzip
import json
import os
import re
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from data.files import encode, gpt2_flags, output, preprocess, read_dataset
from harness import shared_data
from peers import tokenizer_cases as cases
from peers.published import GPT2, ROBERTA, SMOLLM, published
from peers.tokenizer_cases import file_flags, framed_once, sample_texts
from sentencepiece import SentencePieceProcessor
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")


def hf_ids(tokenizer, texts):
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]


def assert_agree(folder, flags, peer, texts=None):
    """`peer` gives the ids of a list of texts. An empty one is dropped, so the shortest go."""
    texts = texts or sample_texts()
    cases = [
        (text, ids)
        for text, ids in zip(texts, framed_once(peer, texts, "--append-eod" in flags), strict=True)
        if len(ids) > 2
    ]
    assert len(cases) > len(texts) / 2
    ours = encode(folder, [text for text, _ in cases], flags)
    for (text, expected), ids in zip(cases, ours, strict=True):
        assert ids == expected, ascii(text[:300])


def assert_hf_agrees(folder, tokenizer, texts=None):
    tokenizer.save(str(folder / "tokenizer.json"))
    flags = file_flags("HFTokenizer", folder / "tokenizer.json")
    loaded = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_agree(folder, flags, lambda texts: hf_ids(loaded, texts), texts)


def gpt2_case():
    folder = published(GPT2)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # as text, like GPT-NeoX
    return gpt2_flags(folder), tokenizer


def file_case(path):
    return file_flags("HFTokenizer", path), Tokenizer.from_file(str(path))


PUBLISHED = {
    "gpt2": gpt2_case,
    "pythia": lambda: file_case(shared_data("20B_tokenizer.json")),
    "roberta": lambda: file_case(published(ROBERTA) / "tokenizer.json"),
    "smollm2": lambda: file_case(published(SMOLLM) / "tokenizer.json"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers(tmp_path, name):
    flags, tokenizer = PUBLISHED[name]()
    texts = [*sample_texts(), *cases.random_texts(1000, seed=4)]
    assert_agree(tmp_path, flags, lambda texts: hf_ids(tokenizer, texts), texts)


@pytest.mark.parametrize("name", ["gpt2", "pythia"])
def test_gcide_as_one_document(tmp_path, name):
    """The peer needs half a minute for all of it, which NEOX_ALL_GCIDE=1 asks for."""
    if not GCIDE.exists():
        pytest.skip("Debian's dict-gcide is not installed")
    flags, tokenizer = PUBLISHED[name]()
    text = gzip.decompress(GCIDE.read_bytes()).decode(errors="replace")
    # In one piece the text takes the peer gigabytes. A word always ends between "]" and a newline.
    pieces = re.split(r"(?<=\])(?=\n\n)", text)[:: 1 if os.environ.get("NEOX_ALL_GCIDE") else 16]
    (tmp_path / "gcide.txt").write_text("".join(pieces), "utf-8")
    preprocess(tmp_path, tmp_path / "gcide.txt", *flags)
    batches = (hf_ids(tokenizer, pieces[i : i + 5000]) for i in range(0, len(pieces), 5000))
    expected = np.fromiter((id for batch in batches for ids in batch for id in ids), "uint16")
    assert np.array_equal(np.fromfile(f"{output(tmp_path)}.bin", "uint16"), expected)


@pytest.mark.parametrize("name", cases.TOKENIZER_JSONS)
def test_trained_tokenizer_jsons(tmp_path, name):
    assert_hf_agrees(tmp_path, cases.TOKENIZER_JSONS[name]())


def every_character(template):
    codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200)]
    pieces = [template.replace("?", chr(code)) for code in codes]
    return ["".join(pieces[i : i + 256]) for i in range(0, len(pieces), 256)]


def bytes_only(merges=(), **steps):
    model = {"vocab": [*cases.SPELLINGS.values(), *map("".join, merges)], "merges": merges}
    steps = {"pre_tokenizer": pre_tokenizers.ByteLevel(False, use_regex=False)} | steps
    return cases.assemble(model, added=["</s>"], steps=steps)


def test_every_character_is_split_alike(tmp_path):
    """A merge of "a" or "1" with the next byte shows whether a word ends between them."""
    merges = [(left, right) for left in "a1" for right in cases.SPELLINGS.values()]
    tokenizer = bytes_only(merges, pre_tokenizer=pre_tokenizers.ByteLevel(False))
    assert_hf_agrees(tmp_path, tokenizer, every_character("a?1?"))


@pytest.mark.parametrize("categories", ["Lu Lm Mn Nd P", "Ll Lo Mc No S", "Lt Lo Mn Nl P Cf Z"])
def test_every_character_has_its_category(tmp_path, categories):
    pattern = "[" + "".join(rf"\p{{{name}}}" for name in categories.split()) + "]+"
    steps = [pre_tokenizers.Split(Regex(pattern), "removed"), bytes_only().pre_tokenizer]
    texts = [text + "\0\0\0" for text in every_character("?")]
    assert_hf_agrees(tmp_path, bytes_only(pre_tokenizer=pre_tokenizers.Sequence(steps)), texts)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_every_character_is_normalized_alike(tmp_path, form):
    texts = [text for text in every_character("?") if not "\U00020000" < text < "\U0002f700"]
    texts += [unicodedata.normalize("NFD", text) for text in texts if text < "\uac00"]
    texts += ["".join(f"a{c}\u0334" for c in text if unicodedata.combining(c)) for text in texts]
    texts = [text for text in texts if text] + ["\U00011935\U00011930", "\uac00\u11a7\u11a8"]
    assert_hf_agrees(tmp_path, bytes_only(normalizer=getattr(normalizers, form)()), texts)


@pytest.mark.parametrize("name", cases.SPM_OPTIONS)
def test_sentencepiece_models(tmp_path, name):
    (tmp_path / "my.model").write_bytes(cases.trained_spm(name))
    peer = SentencePieceProcessor(model_proto=cases.trained_spm(name))
    flags = file_flags("SPMTokenizer", tmp_path / "my.model")
    assert_agree(tmp_path, flags, peer.encode)

    text = "".join(sample_texts()).replace("\r", "").replace("\0", "") * 3
    (tmp_path / "long.txt").write_text("a" + text, "utf-8")
    preprocess(tmp_path, tmp_path / "long.txt", *flags, "--append-eod")
    eod = peer.piece_to_id("<|endoftext|>") or peer.eos_id()
    assert read_dataset(output(tmp_path)) == [[*peer.encode("a" + text), eod]]


def test_other_sentencepiece_models_are_refused(tmp_path):
    model = cases.trained_spm("llama")
    unigram = model.replace(b"\x18\x02\x20\x88\x0e", b"\x18\x01\x20\x88\x0e")
    for damaged, message in [(unigram, "a unigram model"), (model[:9000], "it is cut off")]:
        (tmp_path / "my.model").write_bytes(damaged)
        flags = file_flags("SPMTokenizer", tmp_path / "my.model")
        assert message in preprocess(tmp_path, "a.txt", *flags, status=2).stderr


@pytest.mark.parametrize("name", ["r50k_base", "cl100k_base", "o200k_base"])
def test_rank_files(tmp_path, name, monkeypatch):
    path, peer = cases.trained_tiktoken(tmp_path, name, monkeypatch)
    flags = file_flags("TiktokenTokenizer", path)
    assert_agree(tmp_path, flags, lambda texts: list(map(peer.encode_ordinary, texts)))


def test_a_published_rank_file_is_known_by_its_length(tmp_path):
    _, gpt2 = gpt2_case()
    cases.write_ranks(tmp_path / "ranks", map(gpt2.id_to_token, range(50256)))
    flags = (*file_flags("TiktokenTokenizer", tmp_path / "ranks"), "--append-eod")
    assert_agree(tmp_path, flags, lambda texts: [ids + [50256] for ids in hf_ids(gpt2, texts)])


def test_a_folder_like_opts(tmp_path):
    from transformers import GPT2Tokenizer

    folder = tmp_path / "opt"
    folder.mkdir()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(published(ROBERTA) / name, folder)
    end = {"__type": "AddedToken", "content": "</s>", "normalized": True}
    settings = dict.fromkeys(["bos_token", "eos_token", "unk_token"], end)
    settings |= {"pad_token": "<pad>", "add_bos_token": True, "model_max_length": int(1e30)}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "added_tokens.json").write_text(json.dumps({"<|user|>": 50266, "<|pad|>": 50265}))
    peer = GPT2Tokenizer.from_pretrained(folder)
    flags = (*file_flags("HFTokenizer", folder), "--append-eod")
    assert_agree(tmp_path, flags, lambda texts: [ids + [2] for ids in peer(texts)["input_ids"]])


def test_hf_gpt2_has_a_padding_token(tmp_path):
    from transformers import GPT2Tokenizer

    folder = published(GPT2)
    peer = GPT2Tokenizer.from_pretrained(folder)
    peer.add_special_tokens({"pad_token": "<|padding|>"})
    texts = ["a<|padding|> b<|endoftext|>", *cases.random_texts(100)]
    for files in (("--vocab-file", folder), gpt2_flags(folder)[2:]):
        flags = ("--tokenizer-type", "HFGPT2Tokenizer", *files)
        assert_agree(tmp_path, flags, lambda texts: peer(texts)["input_ids"], texts)
