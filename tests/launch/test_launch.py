"""Starting, joining and stopping jobs of several ranks."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import NEOX, neox
from layouts import MODELS, assert_same_run, layout
from processes import children, wait_until

pytestmark = pytest.mark.usefixtures("with_mpi")

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "orte_execute_quiet", "1"]
KEYS = MODELS["tied"] | {"train_iters": 4, "eval_iters": 1}


def mpirun(*words, status=0):
    command = [*MPIRUN, *map(str, words)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == status, process.stderr
    return process.stderr


def start(run):
    """Returns the process once its first step is done."""
    process = subprocess.Popen([NEOX, "train", run.config], stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("step") for line in process.stderr)
    return process


def test_dry_run_prints_a_command_that_works_and_starts_nothing(new_run):
    run = new_run(**KEYS, num_gpus=2)
    awkward = "log_dir=" + json.dumps(f"{run.folder}/it's $HOME; here")
    line = neox("train", run.config, "--dry-run", "--set", awkward).stdout
    assert shlex.split(line)[-7:] == [
        "-n",
        "2",
        str(NEOX.resolve()),
        "train",
        str(run.config),
        "--set",
        awkward,
    ]
    assert not run.save.exists()
    subprocess.run(line, shell=True, check=True, capture_output=True)
    assert (run.folder / "it's $HOME; here" / "metrics.jsonl").exists()


def test_two_ranks_give_the_run_of_one_process(new_run):
    alone, two = new_run(**KEYS), new_run(**KEYS)
    alone.train()
    assert "2 ranks over MPI" in two.train(num_gpus=2)
    assert_same_run(two, alone)


def test_a_single_rank_never_starts_mpi(new_run):
    # This fails late in MPI_Init. Open MPI 5's mpirun can hang if a rank aborts as others connect.
    unusable = {"OMPI_MCA_coll": "inter"}
    run = new_run(**KEYS)
    assert "one process" in run.train(env=unusable | {"PATH": "/nowhere"})
    assert "mpirun" not in neox("train", run.config, "--dry-run").stdout
    printed = new_run(**KEYS, num_gpus=2).train(env=unusable, status=1)
    assert "could not start the ranks" in printed and "\n  mpirun --oversubscribe" in printed


def test_ranks_that_fail_after_starting_speak_for_themselves(new_run):
    printed = new_run(**KEYS, num_gpus=2).train(status=1, **{"optimizer.params.lr": 1e30})
    assert printed.count("error") == 1 and "could not start" not in printed
    assert printed.splitlines()[-1].startswith("error"), "mpirun has nothing to add"


def test_inside_mpirun_it_joins_and_speaks_once(new_run):
    alone, joined = new_run(**KEYS), new_run(**KEYS, model_parallel_size=2, num_workers=3)
    alone.train()
    printed = mpirun("-n", 4, NEOX, "train", joined.config)
    assert "4 ranks over MPI: tensor 2 x pipeline 1 x data 2" in printed
    assert [printed.count(text) for text in ("parameters", "no effect", "step 4/4")] == [1, 1, 1]
    assert_same_run(joined, alone)


def test_a_machines_cores_are_shared_among_its_ranks(new_run, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    printed = neox("train", new_run(**KEYS, num_gpus=2).config).stderr
    assert f"CPU, {max(1, len(os.sched_getaffinity(0)) // 2)} thread" in printed


def test_a_child_is_not_confined_to_the_core_that_openmp_gave_its_parent(new_run, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    run = new_run(**KEYS, max_restarts=1)
    printed = neox("train", run.config, env={"OMP_PROC_BIND": "true"}).stderr
    assert f"CPU, {len(os.sched_getaffinity(0))} thread" in printed


def test_a_layout_that_does_not_fit_is_one_error_with_those_that_would(new_run):
    run = new_run(**KEYS, model_parallel_size=2, pipe_parallel_size=2)
    for printed in (
        run.train(status=2, num_gpus=6),
        mpirun("-n", 6, NEOX, "train", run.config, status=2),
    ):
        assert printed.count("error") == printed.count("Layouts that fit 6 ranks") == 1
        assert "run.json:" in printed and "pipe_parallel_size is 2" in printed
        assert "model_parallel_size: 2, pipe_parallel_size: 3  (data parallel 1)" in printed
        assert "model_parallel_size: 3" not in printed, "3 does not divide the heads"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"num_gpus": 3, "model_parallel_size": 3}, "must divide num_attention_heads (4,"),
        ({"num_gpus": 4}, "divided by the 4 data-parallel ranks"),
        ({"num_gpus": 5}, "train_batch_size is 12; give a multiple of the 5 data-parallel ranks"),
        ({"pipe_parallel_size": 7}, "makes 7 parts, but num_layers (5,"),
        ({"pipe_parallel_size": 2, "virtual_pipe_size": 4}, "makes 8 parts"),
        ({"num_gpus": 2, "global_num_gpus": 1}, "give at most global_num_gpus"),
        ({"num_gpus": 1, "global_num_gpus": 2}, "start neox under mpirun or srun"),
        (layout("tp4 sp micro3") | {"seq_length": 5}, "15 tokens do not divide"),
    ],
)
def test_other_mistakes_in_a_layout(new_run, keys, message):
    printed = new_run(**KEYS | keys).train(status=2)
    assert message in printed and printed.count("error") == 1


def test_a_launchers_rank_count_must_agree_with_the_config(new_run):
    run = new_run(**KEYS, global_num_gpus=3)
    assert "the launcher started 2 ranks" in mpirun("-n", 2, NEOX, "train", run.config, status=2)


@pytest.mark.parametrize("words", [["train", "--sett"], ["trian"]])
def test_a_usage_error_inside_mpirun_is_told_once(words):
    assert mpirun("-n", 3, NEOX, *words, status=2).count("did you mean") == 1


def test_a_missing_mpirun_is_named(new_run):
    assert "install Open MPI" in new_run(**KEYS, num_gpus=2).train(status=2, env={"PATH": "/no"})


def test_a_problem_on_one_rank_stops_all_with_one_message(new_run):
    run = new_run(**KEYS)
    command = [NEOX, "train", run.config]
    printed = mpirun("-n", 2, *command, ":", "-n", 1, *command, "--set", "data_path=gone", status=2)
    assert printed.count("error") == 1 and "rank 2: " in printed and "gone" in printed


def test_ranks_that_see_different_checkpoints_are_refused(new_run):
    run = new_run(**KEYS, exit_interval=2)
    run.train()
    command = [NEOX, "train", run.config]
    elsewhere = ["--set", f"save={run.folder}/other", "--set", "load="]
    printed = mpirun("-n", 1, *command, ":", "-n", 1, *command, *elsewhere, status=2)
    assert "rank 1: its checkpoint is not rank 0's" in printed


def test_replicas_that_drift_apart_are_reported(new_run):
    command = [NEOX, "train", new_run(**KEYS).config]
    printed = mpirun("-n", 1, *command, ":", "-n", 1, *command, "--set", "weight_decay=0.2")
    assert "warning: ranks 0 and 1 should hold the same word_embeddings.weight" in printed


@pytest.mark.parametrize(
    ("target", "number"),
    [("parent", signal.SIGINT), ("rank", signal.SIGTERM), ("all", signal.SIGTERM)],
)
def test_a_signal_saves_on_every_rank_and_exits_3(new_run, target, number):
    run = new_run(**KEYS | layout("pp2 dp2 zero1") | {"train_iters": 20000})
    with start(run) as process:
        (launcher,) = children(process.pid)
        everyone = [process.pid, launcher, *children(launcher)]
        for pid in {"parent": everyone[:1], "rank": everyone[-1:], "all": everyone}[target]:
            os.kill(pid, number)
        printed = process.stderr.read()
    assert printed.count("the same command resumes") == 1 and "-----" not in printed
    assert process.returncode == 3
    assert run.saved_steps() == [len(run.curve())]
    assert all(np.isfinite(tensor).all() for tensor in run.tensors().values())


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def test_ctrl_z_pauses_the_ranks_and_with_no_save_ctrl_c_ends_them(new_run):
    with start(
        new_run(**KEYS | {"train_iters": 200000, "num_gpus": 2}, save=None, load=None)
    ) as process:
        ranks = children(children(process.pid)[0])
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: {state_of(pid) for pid in [process.pid, *ranks]} == {"T"}, 30)
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: "T" not in map(state_of, ranks), 30)
        process.send_signal(signal.SIGINT)
        assert "without saving" in process.stderr.read()
    assert process.returncode == 1


def test_ctrl_c_ends_a_launcher_that_has_hung(new_run):
    run = new_run(**KEYS | {"train_iters": 200000, "num_gpus": 2}, save=None, load=None)
    with start(run) as process:
        [launcher] = children(process.pid)
        job = [launcher, *children(launcher)]
        os.kill(launcher, signal.SIGSTOP)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 1
        finally:
            if state_of(launcher) == "T":
                os.kill(launcher, signal.SIGCONT)
    wait_until(lambda: set(map(state_of, job)) == {"Z"}, 30)


def test_a_killed_parent_leaves_no_orphans(new_run):
    with start(new_run(**KEYS | {"train_iters": 200000, "num_gpus": 2})) as process:
        ranks = children(children(process.pid)[0])
        process.kill()
        wait_until(lambda: set(map(state_of, ranks)) == {"Z"}, 30)


def test_a_config_may_come_from_a_pipe_for_one_rank(new_run):
    run = new_run(**KEYS)
    command = [NEOX, "train", "/dev/stdin"]
    piped = {"input": run.config.read_text(), "capture_output": True, "text": True}
    assert "save it as a file" in subprocess.run([*command, "--set=num_gpus=2"], **piped).stderr
    assert subprocess.run(command, **piped).returncode == 0


def test_a_shell_under_slurm_may_start_ranks_and_notices_come_once(new_run):
    printed = new_run(**KEYS, num_gpus=2, num_workers=3).train(env={"SLURM_STEP_NUM_TASKS": "1"})
    assert "2 ranks over MPI" in printed and printed.count("no effect") == 1


def test_a_killed_rank_ends_the_job(new_run):
    with start(new_run(**KEYS | {"train_iters": 20000, "num_gpus": 2})) as process:
        (launcher,) = children(process.pid)
        os.kill(children(launcher)[1], signal.SIGKILL)
        assert "ended by a signal: Killed" in process.stderr.read()
    assert process.returncode == 1
