"""EleutherAI's own Pythia config and tokenizer, as they are."""

import json
import math

import pytest
from harness import ROOT, neox, shared_data


def test_their_pythia_14m_trains_with_only_paths_and_counts_changed(tmp_path):
    tokenizer = shared_data("20B_tokenizer.json")
    (tmp_path / "a.txt").write_text((ROOT / "docs" / "configuration.md").read_text())
    neox(
        *("preprocess_data", "--input", tmp_path / "a.txt", "--output-prefix", tmp_path / "a"),
        *("--tokenizer-type", "HFTokenizer", "--vocab-file", tokenizer, "--append-eod"),
    )
    changes = {f"{split}_data_paths": "a_text_document" for split in ("train", "valid", "test")}
    changes |= {"vocab_file": tokenizer, "log_dir": ".", "train_micro_batch_size_per_gpu": 1}
    changes |= {"train_iters": 1, "eval_iters": 0}
    flags = [f"--set={key}={value}" for key, value in changes.items()]
    config = shared_data("gpt-neox-configs/pythia/14M.yml")
    assert "14,067,712 parameters" in neox("train", config, *flags, cwd=tmp_path).stderr
    step = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert step["loss"] == pytest.approx(math.log(50304), abs=0.5) and step["grad_norm"] > 0
