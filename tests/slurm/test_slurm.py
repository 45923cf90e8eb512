"""Real jobs on a Slurm of one node, which these tests start and stop.

Its daemons and jobs talk over the loopback of a network namespace with no way out, and keep their
keys, sockets and state in a temporary folder, so they cannot meet any other Slurm.
"""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import NEOX, ROOT
from layouts import MODELS, assert_same_run
from training import Run

KEYS = MODELS["tied"] | {"train_iters": 4, "eval_iters": 1}

SETTINGS = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
TmpFS={0}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm resolves not even 127.0.0.1 unless there is another address, so a cable leads nowhere.
ISOLATION = """set -e; hostname localhost; ip link set lo up
ip link add near type veth peer name far; ip address add 10.77.0.1/24 dev near
ip link set near up; ip link set far up; echo ready; exec cat"""


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Slurm:
    def __init__(self, folder, holder):
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        self.env = inherited | {"SLURM_CONF": f"{folder}/slurm.conf"}
        self.env |= {"NEOX": str(NEOX), "OMP_NUM_THREADS": "1", "LSAN_OPTIONS": "detect_leaks=0"}

    def start(self, *words, **options):
        return subprocess.Popen([*self.enter, *map(str, words)], env=self.env, text=True, **options)

    def run(self, *words, status=0):
        """Returns all that it printed."""
        with self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            try:
                printed = process.communicate(timeout=120)[0]
            finally:
                process.kill()
        assert process.returncode == status, printed
        return printed


@pytest.fixture(scope="module")
def slurm():
    if not all(Path("/usr/sbin", name).exists() for name in ("munged", "slurmctld", "slurmd")):
        pytest.skip("Slurm is not installed; `make test-slurm` installs it")
    isolate = ["unshare", "--net", "--uts", "sh", "-c", ISOLATION]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(isolate, **pipes))
        if os.geteuid() != 0 or holder.stdout.readline() != b"ready\n":
            pytest.skip("starting Slurm takes root's rights, and network namespaces")

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="neox-slurm-")))
        (folder / "slurm.conf").write_text(SETTINGS.format(folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for name in "state", "spool":
            (folder / name).mkdir()
        cluster = Slurm(folder, holder)

        def start_daemon(name, *flags):
            daemon = stack.enter_context(cluster.start(f"/usr/sbin/{name}", *flags))
            stack.callback(daemon.kill)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        start_daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: cluster.run("sinfo", "-ho", "%t").strip() == "idle", "the node")
        yield cluster
        cluster.run("scancel", "--signal=KILL", "--partition=all")
        wait_until(lambda: not cluster.run("squeue", "-h"), "the jobs to end")


@pytest.fixture(scope="module")
def alone(tmp_path_factory, toy_corpus):
    run = Run(tmp_path_factory.mktemp("alone"), toy_corpus, **KEYS)
    run.train()
    return run


def test_neox_asks_srun_for_a_job(slurm, new_run, alone):
    run = new_run(**KEYS, launcher="slurm", num_gpus=2, comment="it's $HOME; here", num_workers=3)
    printed = slurm.run(NEOX, "train", run.config)
    assert "2 ranks over MPI" in printed and printed.count("no effect") == 1
    assert_same_run(run, alone)


def test_under_srun_it_joins_or_says_what_srun_lacks(slurm, new_run, alone):
    run = new_run(**KEYS, deepspeed_slurm=True, model_parallel_size=2)
    printed = slurm.run("srun", "-n", 2, NEOX, "train", run.config, status=2)
    assert printed.count("use srun --mpi=pmix") == 1
    printed = slurm.run("srun", "--mpi=pmix", "-n", 2, NEOX, "train", run.config)
    assert printed.count("2 ranks over MPI: tensor 2") == 1
    assert_same_run(run, alone)


def test_from_a_step_of_one_task_it_starts_its_own_ranks(slurm, new_run):
    runs = [
        new_run(**KEYS, num_gpus=2),
        new_run(**KEYS, num_gpus=3, launcher="openmpi", deepspeed_slurm=True),
        new_run(**KEYS, launcher="slurm"),
    ]
    script = 'for config; do "$0" train "$config" || exit; done'
    printed = slurm.run("srun", "-n", 1, "sh", "-c", script, NEOX, *(run.config for run in runs))
    assert re.findall(r"layout +(\w+ \w+)", printed) == ["2 ranks", "3 ranks", "one process"]


@pytest.mark.parametrize("tasks, cpus", [(2, 2), (1, 4)])
def test_the_ranks_get_the_jobs_cpus(slurm, new_run, tasks, cpus):
    run = new_run(**KEYS | {"train_iters": 200000}, launcher="slurm", num_gpus=2)
    log = run.folder / "job.log"
    flags = ["--parsable", f"--ntasks={tasks}", f"--cpus-per-task={cpus}", f"--output={log}"]
    job = slurm.run("sbatch", *flags, f"--wrap=exec {NEOX} train {run.config}").strip()
    wait_until(lambda: log.exists() and "\nstep " in log.read_text(), "the first step")
    step = slurm.run("scontrol", "show", "step", f"{job}.0")
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: not slurm.run("squeue", "-h"), "the job to end")
    assert "CPUs=4 Tasks=2" in step


def test_the_example_script_trains_and_saves_on_its_warning_signal(slurm, new_run):
    run = new_run(**KEYS | {"train_iters": 200000, "log_interval": 1})
    script, log = run.folder / "job.sbatch", run.folder / "job.log"
    example = (ROOT / "configs" / "clusters" / "slurm.sbatch").read_text()
    script.write_text(example.replace("#SBATCH --gpus-per-node=8\n", ""))
    flags = ["--parsable", "--nodes=1", "--ntasks-per-node=3", f"--output={log}"]
    job = slurm.run("sbatch", *flags, script, run.config).strip()
    wait_until(lambda: log.exists() and "\nstep " in log.read_text(), "the first step")
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: not slurm.run("squeue", "-h"), "the job to end")
    assert "ExitCode=3:0" in slurm.run("scontrol", "show", "job", job), log.read_text()
    assert "3 ranks over MPI" in log.read_text()
    assert run.saved_steps() == [len(run.curve())]


def test_a_killed_rank_ends_the_job(slurm, new_run):
    run = new_run(**KEYS | {"train_iters": 200000}, launcher="slurm", num_gpus=2)
    with slurm.start(NEOX, "train", run.config, stderr=subprocess.PIPE) as process:
        try:
            assert any(line.startswith("step") for line in process.stderr)
            tasks = map(str.split, slurm.run("scontrol", "listpids").splitlines())
            (second_rank,) = (int(pid) for pid, *_, rank in tasks if rank == "1")
            os.kill(second_rank, signal.SIGKILL)
            assert "ended by a signal: Killed" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 1
