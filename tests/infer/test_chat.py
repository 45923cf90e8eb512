"""`neox generate --chat`: a prompt is the template's text, and a conversation keeps its turns."""

import json
import subprocess

import numpy as np
import pytest
from harness import NEOX, neox
from inference import assert_same_samples, generate, settings

TEMPLATE = "{% for m in messages %}{{ m.role[0] ~ m.content }}.{% endfor %}a"


@pytest.mark.parametrize("ranks", [{}, {"model_parallel_size": 2}, {"num_gpus": 2}], ids=str)
def test_a_conversation_forgets_its_oldest_turns(new_run, tmp_path, with_mpi, ranks):
    """The logits after each turn are those after the text that it should have become."""
    save, file = tmp_path / "model", tmp_path / "chat.jsonl"
    run = new_run(train_iters=2, num_attention_heads=4)
    run.train()
    neox("export", run.save, save)
    (save / "chat_template.jinja").write_text(TEMPLATE)
    keys = {"maximum_tokens": 1, "device": "cpu", "return_logits": True} | ranks
    flags = ["--chat", "--system=S", "-o", file, *settings(keys)]
    process = subprocess.run(
        [NEOX, "generate", "--load", save, *flags],
        input=f"one one\ntwo two\n{'long ' * 9}\nsix six six six\n",
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("oldest exchange is forgotten; the system prompt stays") == 1
    assert process.stderr.count("but seq_length is 40") == 1
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    samples = [sample | {"logits": np.array(sample["logits"])} for sample in samples]
    first, second, _ = (sample["text"] for sample in samples)
    prompts = [
        "sS.uone one.a",
        f"sS.uone one.a{first}.utwo two.a",
        f"sS.utwo two.a{second}.usix six six six.a",
    ]
    assert_same_samples(samples, generate(save, tmp_path, prompts, maximum_tokens=1))


def test_a_checkpoint_and_its_export_carry_the_template(new_run, tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text(TEMPLATE)
    run = new_run(chat_template=template, train_iters=2)
    run.train()
    template.unlink()
    expected = neox("generate", "--load", run.save, "--prompt=uhi.a", "--maximum-tokens=20")
    assert neox("generate", "--load", run.save, "--chat", "--prompt=hi").stdout == expected.stdout
    neox("export", run.save, tmp_path / "model")
    exported = json.loads((tmp_path / "model/tokenizer_config.json").read_text())
    assert exported["chat_template"] == TEMPLATE


def test_a_chat_needs_a_template(trained):
    flags = ("generate", "--load", trained("tied").save, "--prompt=a")
    assert "has no chat template" in neox(*flags, "--chat", status=2).stderr
    assert "give --chat too" in neox(*flags, "--chat-template=t.jinja", status=2).stderr
    assert "give --chat too" in neox(*flags, "--system=S", status=2).stderr
