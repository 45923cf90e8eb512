"""No dataset, model or file's name can drive the terminal, and data stays as it is in a pipe."""

import contextlib
import json
import os
import pty
import subprocess
import tty

import numpy as np
import pytest
from checkpoint.handmade import tiny_model, write_model, write_safetensors
from harness import NEOX

HOSTILE = "\x1b]0;x\x07\r\x7f\x9b\u202e\u2066é"
SHOWN = r"^[]0;x^G^M\u007f\u009b\u202e\u2066é"
UNCONTROLLED = HOSTILE[-4:]  # a config's paths and a tensor's name take no ASCII controls
UNCONTROLLED_SHOWN = r"\u009b\u202e\u2066é"


def in_a_pipe(*arguments):
    command = [NEOX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True)


def on_a_terminal(*arguments):
    """Standard output and error together. It fails unless they are UTF-8."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    command, env = [NEOX, *map(str, arguments)], os.environ | {"TERM": "dumb"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
    assert shown.decode().replace("\r\n", "").replace("\n", "").isprintable()
    return shown.decode()


def make_dataset(folder, name, text):
    (folder / "text.jsonl").write_text((json.dumps({"text": text}) + "\n") * 30)
    flags = ["--input", folder / "text.jsonl", "--tokenizer-type", "CharLevelTokenizer"]
    return on_a_terminal("preprocess_data", *flags, "--output-prefix", folder / name)


def test_a_datasets_text(tmp_path, new_run):
    make_dataset(tmp_path, "data", HOSTILE * 50)
    # Enough that the output's buffer ends inside characters.
    run = new_run(data_path=tmp_path / "data_text_document", train_batch_size=400)
    shown = on_a_terminal("batch", run.config, "--step", 1)
    assert shown.count(SHOWN) >= 400 and "\\x" not in shown
    assert in_a_pipe("batch", run.config, "--step", 1).stdout.decode().count(SHOWN) >= 400


def test_ordinary_text_comes_through_a_pipe_as_it_is(tmp_path, new_run):
    text = "a\tb\r\n\n\\x1b ^[ é\u00a0\u200d\u200f漢😀"
    make_dataset(tmp_path, "data", text * 50)
    keys = {"seq_length": 200, "max_position_embeddings": 200, "train_batch_size": 100}
    run = new_run(data_path=tmp_path / "data_text_document", **keys)
    samples = in_a_pipe("batch", run.config, "--step", 1).stdout.split(b"--- sample")[1:]
    assert len(samples) == 100 and all(text.encode() * 4 in sample for sample in samples)


def test_a_files_name(tmp_path):
    name = os.fsdecode(HOSTILE.encode() + b"\xff")
    assert SHOWN + r"\xff" in make_dataset(tmp_path, name, "text")
    assert SHOWN + r"\xff" in on_a_terminal("dataset", "info", tmp_path / f"{name}_text_document")
    assert SHOWN + r"\xff" in on_a_terminal("config", name)
    assert SHOWN + r"\xff" in in_a_pipe("config", name).stderr.decode()


def test_a_tensors_name(tmp_path):
    path = tmp_path / "model.safetensors"
    write_safetensors(path, {UNCONTROLLED: np.zeros(1, np.float32)})
    assert UNCONTROLLED_SHOWN in on_a_terminal("inspect_checkpoint", path)
    listed = json.loads(in_a_pipe("inspect_checkpoint", path, "--json").stdout)
    assert listed["tensors"][0]["name"] == UNCONTROLLED


def test_a_configs_values_are_shown_in_a_form_that_reads_back(tmp_path, new_run):
    config, again = new_run(log_dir=UNCONTROLLED, prompt_end=HOSTILE).config, tmp_path / "again.yml"
    assert UNCONTROLLED_SHOWN in on_a_terminal("config", config)
    again.write_bytes(in_a_pipe("config", config).stdout)
    values = json.loads(in_a_pipe("config", again, "--json").stdout)
    assert (values["log_dir"], values["prompt_end"]) == (UNCONTROLLED, HOSTILE)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_continuation_is_escaped_only_on_a_terminal(tmp_path, with_mpi, ranks):
    """The model's last norm gives a constant, which only the row of ESC answers."""
    config, weights = tiny_model()
    weights["norm.weight"][:], weights["norm.bias"][:] = 0, 1
    weights["word_embeddings.weight"][0x1B] = 9
    command = ["generate", "--load", write_model(tmp_path, config, weights), "--prompt", "a"]
    command += [f"--set={key}" for key in ("maximum_tokens=3", "device=cpu", f"num_gpus={ranks}")]
    assert on_a_terminal(*command).count("^[") == 3  # a launcher may put a log line among them
    assert in_a_pipe(*command).stdout == b"\x1b\x1b\x1b\n"
