"""neox and transformers share one cache, whichever of them fills it."""

import json
import os
import subprocess
import sys

import pytest
from harness import neox
from huggingface_hub import scan_cache_dir, try_to_load_from_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
PROMPT = "The capital of France is"


@pytest.fixture
def env(tmp_path):
    """An empty cache, and nothing at all on the PATH."""
    return {"HF_HUB_CACHE": str(tmp_path / "cache"), "PATH": str(tmp_path / "nothing")}


def test_transformers_loads_what_neox_has_fetched(tmp_path, env):
    flags = "--set=device=cpu", "--set=maximum_tokens=6", "-o", tmp_path / "out.jsonl"
    neox("generate", f"--load=hf:{NAME}", "--prompt", PROMPT, *flags, env=env)

    offline = {"cache_dir": env["HF_HUB_CACHE"], "local_files_only": True}
    tokenizer = AutoTokenizer.from_pretrained(NAME, **offline)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32", **offline)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=6, do_sample=False)[
        0, prompt.input_ids.shape[1] :
    ]
    assert json.loads((tmp_path / "out.jsonl").read_text())["text"] == tokenizer.decode(ids)
    assert tokenizer.model_max_length == 1024  # from tokenizer_config.json

    report = scan_cache_dir(env["HF_HUB_CACHE"])
    assert not report.warnings and [set(repo.refs) for repo in report.repos] == [{"main"}]
    assert try_to_load_from_cache(NAME, "added_tokens.json", env["HF_HUB_CACHE"]) is not None

    # huggingface_hub adds to the snapshot, going by our listing.
    script = f"import huggingface_hub as h; h.snapshot_download('{NAME}', allow_patterns='*.md')"
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, check=True)
    assert len(list((tmp_path / "cache").glob("*/snapshots/*/README.md"))) == 1


def test_neox_uses_what_transformers_has_fetched(tmp_path, env):
    tokenizer = AutoTokenizer.from_pretrained(NAME, cache_dir=env["HF_HUB_CACHE"])
    (tmp_path / "text.txt").write_text(PROMPT)
    done = neox(
        *("preprocess_data", "--input", tmp_path / "text.txt", "--output-prefix", tmp_path / "out"),
        *("--tokenizer-type", "HFTokenizer", "--vocab-file", f"hf:{NAME}"),
        env=env | {"HF_HUB_OFFLINE": "1"},
    )
    assert "warning" not in done.stderr
    ids = memoryview((tmp_path / "out_text_document.bin").read_bytes()).cast("H")
    assert list(ids) == tokenizer(PROMPT).input_ids
