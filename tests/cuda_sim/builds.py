"""The simulated build: what it has, and building it again with a bug put in on purpose."""

import functools
import os
import subprocess

import pytest
from harness import BUILD, ROOT, neox

needs_nccl = pytest.mark.skipif(
    not (BUILD / "lib/libnccl.so.2").exists(), reason="there is no nccl.h to build with"
)


@functools.cache
def whole_selftest(reverse):
    return neox("selftest", "--device", "cuda", env={"NEOX_SIM_REVERSE": reverse})


def build_mutant(folder, file, old, new):
    """Makes one change to `file`, a path within neox/. Returns the executable, in `folder`."""
    text = (ROOT / "neox" / file).read_text()
    assert text.count(old) == 1
    source = folder / os.path.basename(file)
    source.write_text(text.replace(old, new))
    make = ["make", "-s", f"BUILD={os.environ['NEOX_BUILD']}", "CUDA=simulated"]
    subprocess.run([*make, "mutant", f"MUTANT={source}"], cwd=ROOT, check=True)
    return folder / "neox"
