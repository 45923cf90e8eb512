import json
import os
import re
import subprocess

import pytest
from harness import NEOX, ROOT, neox


@pytest.fixture(scope="module")
def helps():
    commands = re.findall(r"^  ([\w-]+)  ", neox("--help").stdout, re.MULTILINE)
    assert {"train", "batch", "export", "train-tokenizer", "preprocess_data"} <= set(commands)
    return {command: neox(command, "--help").stdout for command in commands}


def option_lines(printed):
    return printed.split("\noptions:\n")[1].split("\n\nexample:")[0].splitlines()


def test_every_command_has_help_with_an_example(helps):
    for command, printed in helps.items():
        assert printed.startswith(f"usage: {NEOX} {command}") and "tools/" not in printed
        assert f"{NEOX} {command}" in printed.split("\nexample:\n")[1]


def test_options_line_up_and_give_defaults_in_one_style(helps):
    lines = [line for printed in helps.values() for line in option_lines(printed)]
    assert all(re.match(r"  -.{28}  \S", line) for line in lines)
    plain = [re.sub(r" \((default: [^()]+|required)\)$", "", line) for line in lines]
    assert [line for line in plain if re.search(r"default|[([]", line)] == []


def test_no_option_leans_on_the_line_above_it(helps):
    texts = [line[33:] for printed in helps.values() for line in option_lines(printed)]
    assert [text for text in texts if re.match(r"(its|it|more|with|for|only) ", text)] == []
    assert [text for text in texts if re.search(r"\b(of them|follows it|in it$)", text)] == []


def test_the_default_of_an_option_that_sets_a_key_is_the_keys(helps):
    config = json.loads(neox("config", ROOT / "configs/pythia/70M.yml", "--json").stdout)
    defaults = re.findall(r"^  --([\w-]+) .*\(default: (.*)\)$", helps["generate"], re.MULTILINE)
    assert defaults
    assert [(name, str(config[name.replace("-", "_")])) for name, _ in defaults] == defaults


def test_hyphens_and_underscores_are_the_same_in_commands_and_options(helps):
    for command, printed in helps.items():
        other = command.translate(str.maketrans("-_", "_-"))
        assert neox(other, "--help").stdout == printed.replace(
            f"{NEOX} {command}", f"{NEOX} {other}"
        )
        for name in re.findall(r"^  (?:-\w, )?--(\w+-[\w-]+) \S", printed, re.MULTILINE):
            assert "needs a value" in neox(other, "--" + name.replace("-", "_"), status=2).stderr


@pytest.mark.parametrize("tool", ["preprocess_data", "inspect_checkpoint"])
def test_tools_are_the_executable_and_are_named_as_they_were_called(tool, tmp_path):
    assert (ROOT / "tools" / tool).resolve() == (ROOT / "build" / "neox").resolve()
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / tool).symlink_to(NEOX)
    place = {"cwd": tmp_path, "env": os.environ | {"PATH": str(tmp_path / "tools")}, "text": True}
    for name in tool, f"tools/{tool}":
        printed = subprocess.check_output([name, "--help"], **place)
        assert printed.startswith(f"usage: {name} ") and f"example:\n  {name} " in printed
        assert f"\nusage: {name} " in subprocess.run([name], capture_output=True, **place).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command given"),
        (["trian"], "did you mean `neox train`?"),
        (["train"], "too few arguments"),
        (["train", "a.yml", "--sett", "x=1"], "did you mean --set?"),
        (["train", "a.yml", "--set"], "--set needs a value"),
        (["config", "a.yml", "--json=yes"], "--json takes no value"),
        (["selftest", "extra"], "unexpected argument 'extra'"),
        (["batch", "a.yml"], "--step N is required"),
    ],
)
def test_bad_usage_exits_2_and_says_why(words, message):
    process = neox(*words, status=2)
    assert message in process.stderr and process.stdout == ""


def test_a_full_disk_under_stdout_is_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([NEOX, "--help"], stdout=full, stderr=subprocess.PIPE).returncode == 1


def test_plain_make_names_a_missing_package(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\ngrep -qv yaml.h\n")
    compiler.chmod(0o755)
    command = ["make", f"BUILD={tmp_path}/build", f"CC={compiler}"]
    process = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True)
    assert process.returncode != 0
    assert b"apt-get install libyaml-dev\n" in process.stderr
