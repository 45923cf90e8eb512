"""A dataset and a checkpoint as format version 1 stored them. They must never be made again.

Two tensor-parallel ranks saved step 3 of version1/run.yml; rest.jsonl is how that run went on.
"""

import json
import shutil
from pathlib import Path

import pytest
from harness import neox


def losses(path):
    lines = map(json.loads, path.read_text().splitlines())
    return {(line["event"], line["step"]): line["loss"] for line in lines}


def test_it_opens_whole_and_resumes_on_its_curve(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "run")
    neox("inspect_checkpoint", "--verify", folder / "save")
    neox("export", folder / "save", tmp_path / "export")
    printed = neox("train", "run.yml", cwd=folder).stderr
    assert "resuming from save/global_step3" in printed and "warning" not in printed
    expected = losses(folder / "rest.jsonl")
    assert len(expected) == 7
    assert losses(folder / "logs" / "metrics.jsonl") == pytest.approx(expected, rel=1e-5)
