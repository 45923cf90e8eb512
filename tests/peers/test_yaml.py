"""We read and write configs as PyYAML, GPT-NeoX's parser, does."""

import json

import pytest
import yaml
from harness import ROOT, neox, shared_data


def leaves(mapping, prefix=""):
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key.replace("-", "_"), value


def resolve(path):
    return dict(leaves(json.loads(neox("config", path, "--json").stdout)))


@pytest.mark.parametrize("name", ["19M", "125M", "125M-json", "bf16_125M", "175B"])
def test_values_are_those_that_pyyaml_reads(name):
    path = shared_data(f"gpt-neox-configs/{name}.yml")
    ours, theirs = resolve(path), dict(leaves(yaml.safe_load(path.read_text())))
    working = ours.keys() & theirs.keys()
    assert len(working) > 25
    assert {key: ours[key] for key in working} == {key: theirs[key] for key in working}


def test_pyyaml_reads_what_we_print():
    path = ROOT / "configs" / "pythia" / "70M.yml"
    ours = resolve(path)
    printed = dict(leaves(yaml.safe_load(neox("config", path).stdout)))
    assert printed.items() <= ours.items()
    assert ours.keys() - printed.keys() == {"lr", "optimizer_type", "zero_stage"}
