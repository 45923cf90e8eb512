import json

import pytest
from harness import neox

BASE = {"num_layers": 1, "hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 8}


@pytest.fixture
def show(tmp_path):
    """Runs `neox config --json` on a small model with those keys."""

    def run(keys, *files, status=0):
        (tmp_path / "run.json").write_text(json.dumps(BASE | keys))
        return neox("config", "run.json", *files, "--json", status=status, cwd=tmp_path)

    return run
