import gzip
import json
import os
import random
import signal
import subprocess

import pytest
from data.files import (
    CHAR_LEVEL,
    dataset_bytes,
    encode,
    output,
    preprocess,
    read_dataset,
    write_dataset,
    write_jsonl,
    write_tokenizer,
)
from harness import NEOX, shared_data

TEXTS = ["one\ntwo", "naïve 漢字 🙂", " ", "nul \0 and\r\nescaped"]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
GOOD = b'{"text": "good"}\n'


def texts_in(folder, key="text"):
    return [bytes(document).decode() for document in read_dataset(output(folder, key))]


def convert(folder, name, contents, *flags, status=0):
    (folder / name).write_bytes(contents)
    return preprocess(folder, folder / name, *CHAR_LEVEL, *flags, status=status)


def count_of(name, process):
    return next(line.split()[-1] for line in process.stdout.splitlines() if name in line)


@pytest.mark.parametrize("name, size", [("a", 65499), ("b", 65500)])
def test_output_equals_that_of_gpt_neox(tmp_path, name, size):
    """The shared datasets are rebuilt from text, through a vocabulary with a token for each id."""
    original = shared_data(f"order/{name}_text_document.idx").with_suffix("")
    documents = read_dataset(original)
    used = sorted({id for document in documents for id in document})
    words = {id: chr(ord("a") + i // 26) + chr(ord("a") + i % 26) for i, id in enumerate(used)}
    merges = [(word[0], word[1]) for word in words.values()]
    merges += [(" ", word) for word in words.values()]
    flags = write_tokenizer(tmp_path, merges)
    tokens = list(json.loads((tmp_path / "vocab.json").read_text()))
    vocabulary = {"Ġ" + word: id for id, word in words.items()}
    others = [token for token in tokens if token not in vocabulary]
    others += [f"<{i}>" for i in range(max(size, used[-1] + 1) - len(tokens))]
    free_ids = sorted(set(range(len(vocabulary) + len(others))) - set(used))
    vocabulary |= zip(others, free_ids, strict=True)
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))

    encode(tmp_path, ["".join(" " + words[id] for id in ids) for ids in documents], flags)
    assert dataset_bytes(output(tmp_path)) == dataset_bytes(original)


@pytest.mark.parametrize("size, dtype", [(65499, "uint16"), (65500, "int32")])
def test_the_vocabulary_decides_the_type(tmp_path, size, dtype):
    flags = write_tokenizer(tmp_path, extra_tokens=[f"<{i}>" for i in range(size - 257)])
    encode(tmp_path, ["ab", "", "c"] * 3000, (*flags, "--append-eod"))
    expected = write_dataset(tmp_path / "expected", [[97, 98, 256], [99, 256]] * 3000, dtype)
    assert dataset_bytes(output(tmp_path)) == dataset_bytes(expected)


def test_the_summary_counts_and_gives_the_config_line(tmp_path):
    process = preprocess(tmp_path, write_jsonl(tmp_path / "a.jsonl", ["ab", "", "c"]), *CHAR_LEVEL)
    assert [count_of(name, process) for name in ("  documents", "  tokens", "dropped")] == [*"231"]
    assert f'"data_path": "{output(tmp_path)}"' in process.stdout


SAVED_FORMS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "members": lambda text: b"".join(gzip.compress(part.encode()) for part in text.partition("w")),
    "padded gzip": lambda text: gzip.compress(text.encode()) + bytes(100),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_same_text(tmp_path, form):
    convert(tmp_path, "A.JSONL", SAVED_FORMS[form](LINES))
    assert texts_in(tmp_path) == TEXTS
    # An odd period in every form, so that some read ends inside each line end and character.
    text = "w 🙂é\n" * 70000
    convert(tmp_path, "A.TXT.GZ", SAVED_FORMS[form](text))
    assert texts_in(tmp_path) == [text]


def test_lines_as_people_write_them(tmp_path):
    lines = [
        "",
        '  {"meta": {"text": "inner"}, "text": "outer"}  ',
        " \t",
        '"bare"',
        '\ufeff{"text": ["first", "second"]}',
        '{"score": NaN, "low": -Infinity, "text": "a \\"NaN\\" stays"}',
        '{"hash": 340282366920938463463374607431768211455, "text": "last"}',
    ]
    convert(tmp_path, "a.jsonl", "\n".join(lines).encode())
    assert texts_in(tmp_path) == ["outer", "bare", "first\n\nsecond", 'a "NaN" stays', "last"]


def test_each_key_gets_a_dataset(tmp_path):
    lines = b'{"q": "a", "r": "b"}\n{"q": "lonely"}\n{"r": "d", "q": "c"}\n'
    convert(tmp_path, "a.jsonl", lines, "--jsonl-keys", "q", "r", "--skip-bad")
    assert (texts_in(tmp_path, "q"), texts_in(tmp_path, "r")) == (["a", "c"], ["b", "d"])


def test_lists_keep_their_order_and_folders_are_sorted(tmp_path):
    folder = tmp_path / "folder"
    (folder / "inner").mkdir(parents=True)
    for name in ("b.txt", "B.txt", "a.txt", "README.md", "meta.json", "inner/c.txt"):
        (folder / name).write_text(name)
    process = preprocess(tmp_path, f"{folder}/README.md,{folder},{folder}/inner", *CHAR_LEVEL)
    assert texts_in(tmp_path) == ["README.md", "B.txt", "a.txt", "b.txt", "inner/c.txt"]
    assert "leaving out README.md, inner, meta.json" in process.stderr

    (folder / "more.jsonl.zst").touch()
    assert "more.jsonl.zst: .zst" in preprocess(tmp_path, folder, *CHAR_LEVEL, status=2).stderr


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_workers_and_blocks_leave_no_trace(tmp_path, workers):
    """A text file is cut into blocks, and must give the ids that it gives as one JSON line."""
    generator = random.Random(1)
    pieces = ["ab", "b", " ", " ", "\n", "\u3000", "\xa0", "'s", "7", "."]
    text = "".join(generator.choices(pieces, k=900_000))
    small = [str(i) * (i % 50 + 1) for i in range(8000)]
    merges = [(" ", " "), ("\n", "\n"), ("\n", " "), (" ", "\n"), ("a", "b"), (" ", "ab")]
    flags = (*write_tokenizer(tmp_path, merges), "--append-eod")
    expected = encode(tmp_path, [*small, text], (*flags, "--workers", 1))
    assert expected[:-1] == [[*document.encode(), 256] for document in small]

    (tmp_path / "b.txt").write_text(text, encoding="utf-8")
    sources = f"{write_jsonl(tmp_path / 'a.jsonl', small)},{tmp_path / 'b.txt'}"
    preprocess(tmp_path, sources, *flags, "--workers", workers)
    assert read_dataset(output(tmp_path)) == expected


BAD_LINES = {
    b'{"text": "cut': "bad JSON",
    b'{"body": "x"}': 'no key "text" (the line has "body"); name the right one with --jsonl-keys',
    b'{"text": null}': '"text" is null',
    b'{"text": ["a", 1]}': '"text" is not text',
    b'{"text": "caf\xe9"}': "0xE9 is not UTF-8",
    b'{"text": "\\ud800"}': "invalid Unicode",
    b"17": "not an object",
    b'{"text": ' + b"[" * 5000: "depth",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=BAD_LINES.values())
def test_a_bad_line_stops_the_work_or_is_counted(tmp_path, line):
    convert(tmp_path, "a.jsonl", GOOD)
    before = dataset_bytes(output(tmp_path))
    contents = (GOOD * 20000 + b"\n" + line + b"\n") * 2
    message = convert(tmp_path, "a.jsonl", contents, "--workers", 4, status=2).stderr
    assert "a.jsonl:20002: " in message and BAD_LINES[line] in message and "--skip-bad" in message
    assert dataset_bytes(output(tmp_path)) == before and len(os.listdir(tmp_path / "out")) == 2

    assert count_of("bad lines", convert(tmp_path, "a.jsonl", contents, "--skip-bad")) == "2"
    assert output(tmp_path).with_suffix(".bin").read_bytes() == "good".encode("utf-16-le") * 40000


@pytest.mark.parametrize(
    "contents",
    [b"a\nb\xe9c\xff", "\ufeffa\nb\udc00c\ud800".encode("utf-16-le", "surrogatepass")],
)
def test_bad_bytes_in_text_stop_the_work_or_are_replaced(tmp_path, contents):
    assert "a.txt:2: the byte" in convert(tmp_path, "a.txt", contents, status=2).stderr
    assert count_of("bad bytes", convert(tmp_path, "a.txt", contents, "--skip-bad")) == "2"
    assert texts_in(tmp_path) == ["a\nb\ufffdc\ufffd"]


PACKED = gzip.compress(GOOD * 3)


@pytest.mark.parametrize(
    "contents, problem",
    [
        (PACKED[:-3], "cut off"),
        (PACKED + PACKED[:11], "cut off"),
        (PACKED + b"trailing text", "damaged"),
        (PACKED[:-8] + b"crc!" + PACKED[-4:], "damaged"),
    ],
)
def test_damaged_gzip_stops_the_work_or_is_counted(tmp_path, contents, problem):
    message = convert(tmp_path, "a.jsonl.gz", contents, status=2).stderr
    assert f"a.jsonl.gz:4: the gzip data is {problem}" in message
    assert os.listdir(tmp_path / "out") == []
    assert count_of("damaged files", convert(tmp_path, "a.jsonl.gz", contents, "--skip-bad")) == "1"
    assert texts_in(tmp_path) == ["good"] * 3


@pytest.mark.parametrize(
    "name, contents, flags, message",
    [
        ("a.parquet", b"PAR1", [], ".parquet files are not supported"),
        ("a.tar.gz", PACKED, [], ".tar files are not supported"),
        ("a.json", b' [{"text": "a"}]', ["--skip-bad"], "JSON array"),
        ("a.out", b"\x7fELF\0" + GOOD, [], "looks binary"),
        ("a.txt", "text".encode("utf-16-le"), ["--skip-bad"], "without a byte order mark"),
        ("a.txt", b"", [], "no text"),
        ("a.txt", b"a", ["--jsonl-keys", "q", "r"], "has no keys"),
        ("a.jsonl", GOOD, ["--jsonl-keys", "text", "text"], "twice"),
        ("a.jsonl", GOOD, ["--ftfy"], "--ftfy is not supported"),
        ("a.jsonl", GOOD, ["--dataset-impl", "lazy"], "lazy is not supported"),
        ("a.jsonl", GOOD, ["--tokenizer-type", "HFTokenizer"], "'HFTokenizer' is not supported"),
        ("a.jsonl", GOOD, ["--input", "missing.txt"], "cannot read missing.txt"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tmp_path, name, contents, flags, message):
    assert message in convert(tmp_path, name, contents, *flags, status=2).stderr
    assert list(tmp_path.glob("out/*")) == []


def test_an_interrupt_leaves_no_file(tmp_path):
    pipe, out = tmp_path / "a.jsonl", tmp_path / "out"
    os.mkfifo(pipe)
    command = [NEOX, "preprocess_data", "--input", pipe, "--output-prefix", out / "a", *CHAR_LEVEL]
    with subprocess.Popen(command) as process, open(pipe, "wb") as writer:
        assert len(os.listdir(out)) == 2
        writer.write(GOOD)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM and os.listdir(out) == []
