import re
import subprocess

import pytest
from harness import NEOX, ROOT, neox


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+)  ", neox("--help").stdout, re.MULTILINE)
    assert {"train", "batch", "export", "selftest", "preprocess_data"} <= set(commands)
    for command in commands:
        assert re.search(rf"example:\n.*{command}", neox(command, "--help").stdout)


@pytest.mark.parametrize("tool", ["preprocess_data", "inspect_checkpoint"])
def test_tools_are_the_executable_under_other_names(tool, tmp_path):
    assert (ROOT / "tools" / tool).resolve() == (ROOT / "build" / "neox").resolve()
    (tmp_path / tool).symlink_to(NEOX)
    printed = subprocess.check_output([tmp_path / tool, "--help"], cwd="/", text=True)
    assert printed.startswith(f"usage: tools/{tool} ")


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


def test_the_demo_trains_on_the_projects_own_text(tmp_path):
    (tmp_path / "neox").symlink_to(NEOX)
    command = ["tools/demo.sh", tmp_path, "--set", "train_iters=12", "--set", "eval_iters=1"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    first, last = map(float, re.findall(r"^step .* loss +([\d.]+)", process.stderr, re.MULTILINE))
    assert last < first - 1
    assert process.stderr.splitlines()[-1].startswith("1 sample | ")


def test_plain_make_names_a_missing_package(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\ngrep -qv yaml.h\n")
    compiler.chmod(0o755)
    command = ["make", f"BUILD={tmp_path}/build", f"CC={compiler}"]
    process = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True)
    assert process.returncode != 0
    assert b"apt-get install libyaml-dev\n" in process.stderr
