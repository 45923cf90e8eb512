"""The modes of `neox generate`, its output, and its mistakes."""

import json
import os
import pty
import select
import subprocess

import numpy as np
import pytest
from harness import NEOX, neox
from inference import SAMPLED, generate, settings
from training import Run


@pytest.fixture
def run(trained):
    return trained("tied")


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_a_prompt_needs_no_config_and_leaves_no_file(run, tmp_path):
    process = neox("generate", "--load", run.save, "--prompt", "tha", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert "gradients 0 B, optimizer 0 B" in process.stderr
    assert "leaves 1 prompt fewer tokens than maximum_tokens" in process.stderr
    (sample,) = generate(run.save, tmp_path, ["tha"], maximum_tokens=64)
    assert process.stdout == bytes(sample["logits"].argmax(1).tolist()).decode() + "\n"
    assert (sample["length"], sample["finished"]) == (20 - 3, False)
    assert sample["message"] == "stopped at seq_length"


def test_the_default_is_unconditional_samples_in_a_file(run, tmp_path):
    keys = settings(SAMPLED | {"num_samples": 3, "maximum_tokens": 5})
    neox("generate", run.config, *keys, cwd=tmp_path)
    samples = lines_of(tmp_path / "samples.txt")
    assert [*samples[0]] == ["context", "text", "length", "finished", "message", "duration_seconds"]
    expected = generate(run.save, tmp_path, [""] * 3, maximum_tokens=5, **SAMPLED)
    assert [sample["text"] for sample in samples] == [sample["text"] for sample in expected]
    assert len({sample["text"] for sample in samples}) == 3


@pytest.mark.parametrize(
    ("contents", "end", "prompts"),
    [
        ("\ufeff one \r\n\r\n\u00a0twö\u3000\r\nthree".encode(), "\n", ["one", "twö", "three"]),
        ("one\r\ntwo\r\n##\r\n##three\r\n".encode("utf-16"), "##", ["one\ntwo", "three"]),
    ],
)
def test_a_file_is_split_and_stripped(run, tmp_path, contents, end, prompts):
    (tmp_path / "it's.txt").write_bytes(contents)
    keys = settings({"prompt_end": end, "text_gen_type": "unconditional"})
    neox("generate", run.config, "-i", "it's.txt", *keys, cwd=tmp_path)
    assert [sample["context"] for sample in lines_of(tmp_path / "samples.txt")] == prompts


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_each_answer_before_the_next_prompt(run, tmp_path, with_mpi, ranks):
    expected = generate(run.save, tmp_path, ["tha", "no"])
    keyboard, terminal = pty.openpty()
    keys = settings({"model_parallel_size": ranks, "maximum_tokens": 9, "device": "cpu"})
    with subprocess.Popen(
        [NEOX, "generate", "--load", run.save, "--interactive", *keys],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            for sample in expected:
                os.write(keyboard, f"{'too long ' * 9}\n{sample['context']}\n".encode())
                assert select.select([process.stdout], [], [], 60)[0]
                assert process.stdout.readline().decode() == sample["text"] + "\n"
        finally:
            os.write(keyboard, b"\x04")
        assert process.communicate(timeout=60)[1].count(b"the prompt has 80 tokens") == 2
    assert process.returncode == 0
    os.close(keyboard)
    os.close(terminal)


def test_characters_stay_whole_and_a_document_s_end_stops_the_sample(tmp_path):
    (tmp_path / "text.jsonl").write_text('{"text": "aé€😀\\u001b"}\n' * 200)
    neox(
        *("preprocess_data", "--input", tmp_path / "text.jsonl", "--append-eod"),
        *("--output-prefix", tmp_path / "text", "--tokenizer-type", "CharLevelTokenizer"),
    )
    keys = {"train_iters": 60, "eval_iters": 0, "num_layers": 1, "seq_length": 16}
    run = Run(tmp_path, tmp_path / "text_text_document", **keys)
    run.train(threads=1, **{"optimizer.params.lr": 0.01})
    (whole,) = generate(run.save, tmp_path, ["a"], maximum_tokens=14)
    assert (whole["text"], whole["length"], whole["finished"]) == ("é€😀\x1b", 10, True)
    assert generate(run.save, tmp_path, ["a"], maximum_tokens=3)[0]["text"] == "é\ufffd"

    # In packet mode, each read of the pipe gives what one write put in.
    reader, writer = os.pipe2(os.O_DIRECT)
    screen, terminal = pty.openpty()
    for output in (writer, terminal):
        command = [NEOX, "generate", "--load", run.save, "--prompt", "a", "--set=device=cpu"]
        subprocess.run(command, stdout=output, stderr=subprocess.DEVNULL, check=True)
        os.close(output)
    writes = list(iter(lambda: os.read(reader, 4096).decode(), ""))
    assert writes == ["é", "€", "😀", "\x1b", "\n"]
    assert os.read(screen, 4096).decode() == "é€😀^[\r\n"
    os.close(reader)
    os.close(screen)


def test_draws_come_from_the_tokens_that_the_filters_keep(run, tmp_path):
    samples = generate(run.save, tmp_path, ["t"] * 40, maximum_tokens=1, top_k=3)
    allowed = {chr(id) for id in np.argsort(samples[0]["logits"][0])[-3:]}
    assert {sample["text"] for sample in samples} == allowed


@pytest.mark.parametrize(
    ("contents", "warns"),
    [('{"a": "b"}\n{"a": "c"}', True), ('[\n "to",\n "the"\n]', True), ("[1] to\n{the}", False)],
)
def test_json_in_a_file_of_prompts_is_named(run, tmp_path, contents, warns):
    (tmp_path / "prompts").write_text(contents)
    printed = neox("generate", "--load", run.save, "-i", "prompts", cwd=tmp_path).stderr
    assert ("warning: prompts begins with JSON" in printed) == warns


def test_a_prompt_that_fills_the_model_gets_an_empty_sample(run, tmp_path):
    samples = generate(run.save, tmp_path, ["t" * 20, "t", "t" * 20])
    assert [sample["length"] for sample in samples] == [0, 9, 0]


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (b"ok\n\n" + b"t" * 21, [], "in.txt:3: the prompt has 21 tokens, but seq_length is 20"),
        (b"ok\ncaf\xe9\n", [], "in.txt:2: the prompt is not UTF-8"),
        (b" \n\n", [], "in.txt has no prompts"),
        (b"ok", ["-o", "./in.txt"], "would overwrite the prompts"),
        (b"ok", ["-o", "nowhere/out"], "cannot write nowhere/out"),
        (b"ok", ["-i", "missing.txt"], "missing.txt"),
        (b"ok", ["--top-p", "2"], "top_p is"),
        (b"ok", ["--load", "nowhere"], "nowhere"),
        (b"ok", ["--set", "prompt_end=''"], "prompt_end is"),
        (b"ok", ["--set", "num_layers=4"], "num_layers is 4, but was 5"),
        (b"ok", ["--prompt", "a"], "only one of"),
    ],
)
def test_a_mistake_is_explained_and_costs_nothing(run, tmp_path, contents, flags, message):
    (tmp_path / "in.txt").write_bytes(contents)
    (tmp_path / "samples.txt").write_text("earlier")
    process = neox("generate", "--load", run.save, "-i", "in.txt", *flags, status=2, cwd=tmp_path)
    assert message in process.stderr
    assert (tmp_path / "in.txt").read_bytes() == contents
    assert (tmp_path / "samples.txt").read_text() == "earlier"


def test_without_a_model_that_is_the_only_complaint():
    complaint = neox("generate", "--prompt", "a", status=2).stderr
    assert "--load" in complaint and len(complaint.splitlines()) == 1
