"""make demo: its script, and which build it makes. These compile nothing."""

import os
import re
import subprocess

import pytest
from harness import NEOX, ROOT


def run_demo(folder, steps, **variables):
    (folder / "neox").symlink_to(NEOX)
    keys = [f"train_iters={steps}", "train_batch_size=2", "eval_iters=1", "device=cpu"]
    command = ["tools/demo.sh", folder, *(f"--set={key}" for key in keys)]
    env = os.environ | variables
    process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stderr.splitlines()[-1].startswith("5 samples | ")
    assert (folder / "demo/report.html").exists()
    return process


def test_it_learns_from_whole_sentences(tmp_path):
    printed = run_demo(tmp_path, 12, CORPUS="").stderr
    first, last = map(float, re.findall(r"^step .* loss +([\d.]+)", printed, re.MULTILINE))
    assert last < first - 1
    assert '{"text": "Jesus wept."}\n' in (tmp_path / "demo/verses.jsonl").read_text()


def test_it_takes_your_own_text(tmp_path):
    corpus = tmp_path / "my text.jsonl"
    corpus.write_text('{"text": "quagga after quagga"}\n' * 1000)
    run_demo(tmp_path, 1, CORPUS=str(corpus))
    assert "quagga" in (tmp_path / "demo/tokenizer.json").read_text()


def commands_of(target, build):
    """With the options taken as unchanged, as they are for a user who gives the same ones."""
    command = ["make", "--dry-run", f"--old-file={build}/options", target, f"BUILD={build}"]
    command += ["CUDA=0", "MAKE_QUIETLY=echo makes"]
    return subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)


@pytest.mark.parametrize(("built", "target"), [(False, "quick"), (True, "all")])
def test_a_full_build_is_not_replaced_by_the_quick_one(tmp_path, built, target):
    if built:
        (tmp_path / "neox").touch()
    assert f"\nmakes {target}\n" in commands_of("demo", tmp_path)


def test_make_replaces_the_quick_build_however_new(tmp_path):
    (tmp_path / "quick-neox").touch()
    (tmp_path / "neox").symlink_to("quick-neox")
    assert "\nmakes quick\n" in commands_of("demo", tmp_path)
    assert f" -o {tmp_path}/neox " in commands_of("all", tmp_path)
