"""make install, uninstall and dist. These take the build as it is, and compile nothing."""

import os
import subprocess
import tarfile

import pytest
from harness import BUILD, ROOT, neox


def make(*arguments, status=0, home="/nowhere"):
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = ["make", "-s", "CUDA=0", "MPI=0", "PACKAGE_GROUPS=", *arguments]
    process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    return process.stdout + process.stderr


def install(*arguments, **keys):
    return make("install", f"BUILD={BUILD}", "MAKE_QUIETLY=true", *arguments, **keys)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_an_installation_works_anywhere_and_uninstalls_only_itself(tmp_path, toy_corpus):
    home = tmp_path / "it's my home"
    prefix = home / "local"
    (prefix / "share/neox/configs").mkdir(parents=True)
    mine = {"share/neox/configs/mine.yml"}
    (prefix / "share/neox/configs/mine.yml").touch()
    # What an older version installed, and this one does not.
    (prefix / "share/neox/outdated").touch()
    (prefix / "share/neox/installed-files").write_text("share/neox/outdated\n")
    assert "is not on your PATH" in install("PREFIX=~/local", home=home)
    assert "share/neox/outdated" not in files_in(prefix)
    assert {"share/zsh/site-functions/_neox", "share/doc/neox/docs/training.md"} < files_in(prefix)
    script = prefix / "share/bash-completion/completions/preprocess_data"
    assert script.read_text() == neox("completion", "bash").stdout

    def run(program, *arguments):
        return subprocess.check_output([prefix / "bin" / program, *arguments], cwd=home, text=True)

    keys = [f"data_path={toy_corpus}", "save=saved", "train_iters=1", "eval_iters=0", "device=cpu"]
    run("neox", "train", prefix / "share/neox/configs/demo.yml", *(f"--set={key}" for key in keys))
    assert "word_embeddings" in run("inspect_checkpoint", "saved")
    assert "--output-prefix" in run("preprocess_data", "--help")

    make("uninstall", f"PREFIX={prefix}")
    assert files_in(prefix) == mine and not (prefix / "share/doc/neox").exists()
    assert "is not installed in" in make("uninstall", f"PREFIX={prefix}", status=2)


def test_destdir_stages_it(tmp_path):
    install(f"DESTDIR={tmp_path}", "PREFIX=/opt/neox")
    assert os.readlink(tmp_path / "opt/neox/bin/inspect_checkpoint") == "neox"


def test_a_build_is_not_quietly_replaced_by_another_kind(tmp_path):
    (tmp_path / "neox").touch()
    (tmp_path / "options").write_text("CUDA=1\n")
    printed = make("install", f"BUILD={tmp_path}", f"PREFIX={tmp_path}/prefix", status=2)
    assert "was built with: CUDA=1" in printed and "again with: CUDA=0" in printed
    assert files_in(tmp_path) == {"neox", "options"}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="make dist needs a git clone")
def test_the_tarball_is_the_source_under_the_version(tmp_path):
    name = neox("--version").stdout.strip().replace(" ", "-")
    make("dist", f"BUILD={tmp_path}")
    with tarfile.open(tmp_path / f"{name}.tar.gz") as tarball:
        assert tarball.getmember(f"{name}/tools/preprocess_data").issym()
        assert tarball.getmember(f"{name}/tools/packages.sh").mode & 0o100
        assert f"{name}/neox/report/page.js" in tarball.getnames()
        assert not any(member.startswith(f"{name}/build") for member in tarball.getnames())


def test_the_citation_has_the_version():
    version = neox("--version").stdout.split()[1]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
