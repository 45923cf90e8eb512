"""neox dataset, and a batch from far into a large file."""

import json
import os

import pytest
from data.files import dataset_bytes, write_dataset
from data.runs import samples
from harness import neox

FIRST, SECOND = [[1, 2, 3], [], [127]], [[9] * 5000, [0]]


def info(*arguments):
    lines = neox("dataset", "info", "--json", *arguments).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_info_counts(tmp_path):
    prefix = write_dataset(tmp_path / "a", [[-100, -100, 70000], [5]], "int32")
    expected = dict(prefix=str(prefix), documents=2, tokens=4, shortest=1, longest=3, dtype="int32")
    assert info(prefix) == info(f"{prefix}.bin", f"{prefix}.idx") == [expected]
    assert info(prefix, "--scan") == [expected | dict(largest_id=70000, masked_tokens=2)]
    table = " ".join(neox("dataset", "info", prefix, "--scan").stdout.split())
    assert "tokens 4" in table and "mean length 2" in table and "largest id 70,000" in table


@pytest.mark.parametrize(
    "first, second, merged",
    [("uint16", "uint16", "uint16"), ("int8", "uint16", "int32"), ("int32", "int64", "int64")],
)
def test_merging_equals_writing_all_at_once(tmp_path, first, second, merged):
    a = write_dataset(tmp_path / "a", FIRST, first)
    b = write_dataset(tmp_path / "b", SECOND, second)
    process = neox("dataset", "merge", a, f"{b}.idx", a, "-o", a)
    expected = write_dataset(tmp_path / "expected", FIRST + SECOND + FIRST, merged)
    assert dataset_bytes(a) == dataset_bytes(expected)
    assert f'"data_path": "{a}"' in process.stdout
    assert ("one tokenizer" in process.stderr) == (first != second)
    assert "both a part and the output" in process.stderr


def test_labels_merge_as_labels(tmp_path):
    text = write_dataset(tmp_path / "a_text_document", [[1, 2]], "int32")
    labels = write_dataset(tmp_path / "a_label_document", [[-100, 2]], "int32")
    process = neox("dataset", "merge", labels, labels, "-o", tmp_path / "all")
    assert '"label_data_path"' in process.stdout and not process.stderr
    assert "separately" in neox("dataset", "merge", labels, text, "-o", tmp_path / "all").stderr


def test_mistakes_are_explained_and_write_nothing(tmp_path):
    a, cut = write_dataset(tmp_path / "a", FIRST), write_dataset(tmp_path / "cut", SECOND)
    os.truncate(f"{cut}.bin", 100)
    for arguments, message in [
        (["merge", a, cut, "-o", tmp_path / "new"], "cut.bin has 100 bytes"),
        (["merge", a, "-o", f"{tmp_path}/"], "lacks the files' name"),
        (["merge", a, a], "needs --output-prefix"),
        (["info", a, "-o", tmp_path / "new"], "only for merge"),
        (["info", tmp_path / "new"], "there is no"),
        ([a, a], "give info or merge"),
    ]:
        assert message in neox("dataset", *arguments, status=2).stderr
    assert len(os.listdir(tmp_path)) == 4


def test_a_batch_comes_from_the_end_of_a_sparse_file_of_5_gb(tmp_path):
    """The index skips the hole, which the check of ids would read."""
    document, offset = list(range(100, 117)), 5 * 2**30
    prefix = write_dataset(tmp_path / "big", [document])
    index, tokens = dataset_bytes(prefix)
    (tmp_path / "big.idx").write_bytes(index[:38] + offset.to_bytes(8, "little") + index[46:])
    with open(tmp_path / "big.bin", "wb") as file:
        file.seek(offset)
        file.write(tokens)
    keys = {"data_path": prefix, "split": "1,0,0", "train_iters": 1, "train_batch_size": 1}
    assert samples(tmp_path, keys, [1]) == [document]
