"""Completion in the shells other than bash."""

import subprocess

import pytest
from shells import COMPLETIONS, installed_in, press_tab


@pytest.mark.parametrize(
    "setup",
    [
        "compinit -uD; source <(neox completion zsh)",
        "neox completion zsh > _neox; fpath+=($PWD); compinit -uD",
    ],
    ids=["sourced", "installed"],
)
def test_tab_in_zsh(tmp_path, setup):
    setup = f"bindkey -e; autoload compinit; {setup}"
    assert press_tab(["zsh", "-f"], setup, tmp_path) == list(COMPLETIONS.values())


def test_tab_in_fish(tmp_path):
    lines = [
        "neox repo",
        "neox train ru",
        "neox train --set pos_emb=al",
        "inspect_checkpoint --ver",
    ]
    script = "neox completion fish | source; for line in $argv; complete -C $line; end"
    command = ["fish", "--no-config", "-c", script, *lines]
    printed = subprocess.check_output(command, env=installed_in(tmp_path), cwd=tmp_path, text=True)
    offered = [line.partition("\t")[0] for line in printed.splitlines()]
    assert offered == ["report", "run.yml", "pos_emb=alibi", "--verify"]
