"""What a run shows of itself as it goes. tests/peers reads its TensorBoard events."""

import collections
import contextlib
import json
import os
import pty
import re
import resource
import signal
import subprocess

import pytest
from harness import NEOX
from layouts import layout
from training import assert_same_bits

PHASES = ["data", "forward", "backward", "optimizer", "communication", "other"]
EVERYTHING = {"wall_clock_breakdown": True, "profile": True, "time_operations": True}


def on_a_terminal(run, kind):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", NEOX, "train", run.config],
        stdin=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": kind, "OMP_NUM_THREADS": "1"},
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait() == 0, shown
    return shown.decode()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_has_a_live_line_that_leaves_nothing_behind(new_run, with_mpi, ranks):
    shown = on_a_terminal(new_run(num_gpus=ranks, train_iters=5, log_interval=2), "xterm")
    assert re.search(r"20% \[##\.{8}\] 1/5 \| loss [\d.]+ \| [\d,]+ tokens/s \| \w+ left", shown)
    screen = [line.rpartition("\r\033[K")[2] for line in shown.split("\r\n")]
    assert [line[:8] for line in screen if "left" in line] == [f"step {n}/5" for n in (1, 2, 4, 5)]
    assert screen[-1] == "" and "\033" not in "".join(screen)


def test_a_log_and_a_dumb_terminal_get_plain_lines(new_run):
    assert not re.search("[\r\033]", new_run(train_iters=2).train(env={"TERM": "xterm"}))
    assert "\033" not in on_a_terminal(new_run(train_iters=2), "dumb")


@pytest.mark.parametrize(
    ("keys", "weights_in_a_block"),
    [
        ({"pos_emb": "learned"}, 12 * 48 * 48),
        (
            {"no_weight_tying": True, "num_kv_heads": 1}
            | {"activation": "swiglu", "ffn_hidden_size": 100},
            48 * (48 + 2 * 16) + 48 * 48 + 3 * 48 * 100,
        ),
    ],
)
def test_utilization_is_the_models_work_over_the_peak(new_run, keys, weights_in_a_block):
    run = new_run(train_iters=1, peak_theoretical_tflops=1e-5, **keys)
    (printed,) = re.findall(r"MFU ([\d.]+)%", run.train())
    first = json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[0])
    flops = 6 * (2 * weights_in_a_block + 512 * 48 + 2 * 48 * 40)
    assert float(printed) == pytest.approx(100 * first["tokens_per_sec"] * flops / 1e7, abs=0.051)


def read_trace(path):
    """Each rank's spans, as (category, name, arguments, the names of those around it)."""
    events = json.loads(path.read_text())["traceEvents"]
    spans, around = collections.defaultdict(list), collections.defaultdict(list)
    for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"])):
        began = round(1000 * event["ts"])
        ended, outer = began + round(1000 * event["dur"]), around[event["pid"]]
        while outer and outer[-1][1] <= began:
            outer.pop()
        assert began >= 0 and (not outer or ended <= outer[-1][1]), "viewers need spans to nest"
        names = tuple(name for name, _ in outer)
        spans[event["pid"]].append((event["cat"], event["name"], event.get("args"), names))
        outer.append((event["name"], ended))
    return spans, [event["args"]["name"] for event in events if event["ph"] == "M"]


def breakdowns(printed):
    """Milliseconds by phase, for each step that has them."""
    found = re.findall(r"^step +(\d+)/.*\n  time \(ms\)(.*)", printed, re.MULTILINE)
    return {
        int(step): {name: float(time) for name, time in re.findall(r"(\w+) ([-\d.]+)", rest)}
        for step, rest in found
    }


def test_timing_a_run_tells_where_it_went_and_changes_no_bit(new_run):
    plain, timed = new_run(), new_run(log_interval=8, **EVERYTHING)
    assert not re.search("MFU|time \\(ms\\)|trace", plain.train())
    printed = timed.train()
    assert_same_bits(plain, timed)

    times = breakdowns(printed)
    assert list(times) == [1, 8, 16, 20]
    for phases in times.values():
        assert list(phases) == PHASES and min(phases.values()) == phases["communication"] == 0
        assert phases["forward"] > 0 and phases["backward"] > 0 and phases["optimizer"] > 0
    assert re.search(r"^attention_backward +38 ", printed, re.MULTILINE)

    (spans,) = read_trace(timed.folder / "trace.10-12.json")[0].values()
    assert [name for kind, name, *_ in spans if kind == "step"] == ["step 10", "step 11", "step 12"]
    assert spans.count(("operation", "attention_backward", None, ("step 11", "backward"))) == 2


def test_one_trace_has_every_ranks_operations_and_collectives(new_run, with_mpi):
    keys = layout("tp2 pp2") | {"train_batch_size": 48, "train_micro_batch_size_per_gpu": 1}
    run = new_run(num_attention_heads=4, train_iters=2, eval_iters=0, **keys, **EVERYTHING)
    printed = run.train(threads=1, profile_step_start=2)
    assert breakdowns(printed)[2]["communication"] > 0
    ranks, names = read_trace(run.folder / "trace.2-2.json")
    assert sorted(ranks) == [0, 1, 2, 3] and names[3] == "rank 3 (stage 1, data 0, tensor 1)"
    assert max(map(len, ranks.values())) > 1000, "enough to be sent in several pieces"
    stream = {"group": "tensor", "bytes": 40 * 48 * 4}
    for rank, spans in ranks.items():
        assert spans.count(("phase", "backward", None, ("step 2",))) == 48
        assert any(span[:2] == ("collective", "send_receive") for span in spans)
        assert rank > 1 or ("collective", "all_reduce", stream, ("step 2", "forward")) in spans


def test_a_window_that_is_cut_short_or_missed(new_run):
    run = new_run(profile=True, train_iters=14)
    run.train(exit_interval=11)
    run.train(exit_interval=13)
    for name, steps in [("trace.10-12.json", 2), ("trace.12-12.json", 1)]:
        assert [span[0] for span in read_trace(run.folder / name)[0][0]].count("step") == steps
    assert "profile has no effect: steps 10 to 12 are not among those left" in run.train()


def test_mistakes_in_the_keys_are_explained(new_run, tmp_path):
    printed = new_run(profile=True, profile_step_start=50, log_dir=None).train(status=2)
    assert "profile_step_stop is 12 by default; give at least profile_step_start (50, " in printed
    assert "profile is true; set log_dir" in printed
    (tmp_path / "file").touch()
    printed = new_run(tensorboard_dir=tmp_path / "file" / "folder").train(status=2)
    assert re.search(r"run.json:\d+: tensorboard_dir: ", printed) and "step 1" not in printed


def test_records_that_find_no_room_wait_and_are_not_lost(new_run):
    """A limit on the size of files stands in for a full disk. It is lifted after the warning."""
    unsaved = {"save": None, "load": None, "checkpoint_factor": None}
    run = new_run(hidden_size=12, seq_length=4, log_interval=1, eval_iters=0, **unsaved)

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, resource.RLIM_INFINITY))

    def start(steps):
        command = [NEOX, "train", run.config, f"--set=train_iters={steps}"]
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        return subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=env, preexec_fn=limit, pipesize=4096
        )

    # The small pipe holds the run back, so that it cannot finish before the limit is lifted.
    with start(400) as process:
        assert any("wait in memory" in line for line in process.stderr)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert "warning" not in process.stderr.read()
    assert process.returncode == 0
    assert [line["step"] for line in run.metrics()] == list(range(1, 401))

    with start(200) as process:
        assert re.search("step 200/200.*\nerror: cannot write .*jsonl", process.stderr.read())
    assert process.returncode == 1
