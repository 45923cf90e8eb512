"""A job across two network namespaces with different host names, joined by a virtual cable."""

import os
import shutil
import subprocess

import pytest
from harness import NEOX
from layouts import MODELS, assert_same_run, layout

pytestmark = pytest.mark.usefixtures("with_mpi")

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    names = [f"neox-{os.getpid()}-{side}" for side in "ab"]
    made = []
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
                made.append(name)
            ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("making network namespaces takes iproute2, and root's rights")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in made:
            ip(f"netns delete {name}")


def write_remote_shell(path, names):
    """What mpirun calls in place of ssh: ADDRESS COMMAND..."""
    cases = "".join(f"{a}) host={name};; " for a, name in zip(ADDRESSES, names, strict=True))
    path.write_text(
        f"#!/bin/sh\ncase $1 in {cases}*) exit 1;; esac\nshift\n"
        'exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"\n'
    )
    path.chmod(0o755)


def test_training_across_two_hosts(new_run, hosts, tmp_path):
    keys = MODELS["tied"] | {"train_iters": 8}
    alone, spread = new_run(**keys), new_run(**keys | layout("tp2 dp2 zero3") | {"num_gpus": 2})
    alone.train()
    shell = tmp_path / "remote-shell"
    write_remote_shell(shell, hosts)
    options = f"--allow-run-as-root --bind-to none --mca plm_rsh_agent {shell} --mca pml ob1"
    options += " --mca btl self,vader,tcp --host " + ",".join(f"{a}:2" for a in ADDRESSES)
    command = [shell, ADDRESSES[0], shutil.which("mpirun"), options, NEOX, "train", spread.config]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    assert "4 ranks over MPI" in process.stderr
    assert_same_run(spread, alone)

    # The data-parallel traffic must really have crossed the cable.
    received = ip(f"netns exec {hosts[1]} cat /sys/class/net/cable/statistics/rx_bytes")
    weights = sum(t.nbytes for name, t in alone.tensors().items() if "optimizer" not in name)
    assert int(received) > 8 * weights
