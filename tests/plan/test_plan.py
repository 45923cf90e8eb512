"""`neox plan`, against formulas, real runs, and the configs that it recommends."""

import json
import re
import subprocess

import pytest
from harness import NEOX, ROOT, neox, shared_data
from layouts import layout

PYTHIA = ROOT / "configs" / "pythia"
GIB = 2**30


def settings(keys):
    return [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]


def plan(*arguments, **keys):
    return json.loads(neox("plan", *arguments, *settings(keys), "--json").stdout)


def pythia(name, **keys):
    return plan(PYTHIA / "70M.yml", **layout(name) | {"device": "cuda"} | keys)


def test_a_window_counts_only_the_keys_that_it_sees():
    seen = sum(min(position + 0.5, 256) for position in range(2048)) / 2048
    saved = pythia("")["flops_per_token"] - pythia("", sliding_window_width=255)["flops_per_token"]
    assert saved == 6 * 12 * 512 * (1024 - seen)


def test_pythia_needs_no_tokenizer_data_or_gpu():
    result = pythia("")
    assert result["parameters"] == 70_426_624 and result["tokens"] == 143_000 * 1024 * 2048
    assert result["flops_per_token"] == 6 * (12 * 6 * 512**2 + 50304 * 512 + 6 * 512 * 2048)
    assert result["flops"] == pytest.approx(result["flops_per_token"] * result["tokens"])
    assert "tokens, as for" in result["assumptions"][0] and result["epochs"] is None
    for use, size in {"weights": 2, "gradients": 4, "optimizer": 12}.items():
        assert result["memory"][use] == size * result["parameters"]
    assert result["peak_bytes_per_rank"] == sum(result["memory"].values())
    assert pythia("", padded_vocab_size=50305)["parameters"] == 70_426_624 + 2 * 512
    assert pythia("", device="cpu")["memory"]["weights"] == 4 * result["parameters"]
    assert pythia("offload")["offloaded_bytes"] == 12 * result["parameters"]


def test_a_snapshot_counts_towards_the_peak_on_a_cpu_alone():
    saving = {"save": "somewhere"}
    for device, counted in (("cpu", 1), ("cuda", 0)):
        without, result = pythia("", device=device), pythia("", device=device, **saving)
        assert result["snapshot_bytes"] == 12 * result["parameters"]
        growth = result["peak_bytes_per_rank"] - without["peak_bytes_per_rank"]
        assert growth == counted * result["snapshot_bytes"]
    assert pythia("", async_save=False, **saving)["snapshot_bytes"] == 0


def test_traffic_and_bubble_follow_the_formulas():
    size, micro_batches, ring = 70_426_624, 1024 // 32 // 4, 3 / 4
    for name, expected in {
        "dp4": 2 * 4 * size * ring,
        "dp4 zero1": (4 + 2) * size * ring,
        "dp4 zero2": (4 * micro_batches + 2) * size * ring,
        "dp4 zero3 live": (4 + 2) * size * ring,
    }.items():
        sent = pythia(name)["bytes_sent_per_step"]
        assert sent == {"data": pytest.approx(expected, rel=1e-4), "tensor": 0, "pipeline": 0}

    stream = 1024 * 2048 * 512 * 2
    sums = 4 * 6 + 2  # four in each block, the embedding's output and the head's gradient
    sent = pythia("tp4")["bytes_sent_per_step"]
    assert sent["tensor"] == pytest.approx(sums * 2 * ring * stream, rel=1e-3)
    plain, interleaved = pythia("pp2"), pythia("pp2 chunks2")
    assert plain["bytes_sent_per_step"]["pipeline"] == stream
    assert interleaved["bytes_sent_per_step"]["pipeline"] == 3 * stream
    assert (plain["bubble"], interleaved["bubble"]) == pytest.approx((1 / 33, 1 / 65))


def test_zero_3_keeps_a_small_model_live_only_between_micro_batches_and_while_memory_allows():
    keys = layout("dp8 zero3 live") | {"device": "cuda"}

    def state(*flags, **changes):
        memory = plan(PYTHIA / "70M.yml", *flags, **keys | changes)["memory"]
        return memory["weights"], memory["gradients"]

    whole, divided = state(**layout("dp8")), state(**layout("dp8 zero3"))
    assert divided[0] < whole[0] and divided[1] < whole[1]
    assert state() == whole and state(train_batch_size=8 * 32) == divided
    assert state(layout_invariant=True)[0] == whole[0]
    peak = plan(PYTHIA / "70M.yml", **keys)["peak_bytes_per_rank"]
    assert state("--gpu-memory", f"{1.2 * peak / GIB}G") == whole
    assert state("--gpu-memory", f"{peak / GIB}G") == (divided[0], whole[1])


@pytest.mark.parametrize("keys", [{}, {"train_iters": None, "train_epochs": 2}])
def test_the_plan_is_what_the_run_then_reports(new_run, monkeypatch, keys):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # each thread has scratch of its own
    run = new_run(**keys | {"train_batch_size": 32, "split": "1,2,2", "eval_iters": 0})
    result, text = plan(run.config), neox("plan", run.config).stdout
    banner = run.train()
    assert result["assumptions"] == [] and result["steps"] == len(run.curve())
    assert f"{result['parameters']:,} parameters" in banner
    assert f"make {result['epochs']:.3g} epochs" in banner
    parts = re.findall(r"^ +(\w+) +([\d.]+ \w+)$", text, re.MULTILINE)
    assert len(parts) == 5 and ", ".join(map(" ".join, parts)) in banner


@pytest.mark.parametrize(
    "model, gpus, gibibytes, keys",
    [
        ("12B", 64, 80, {}),
        ("12B", 2, 48, {}),
        ("1B", 16, 8, {"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}),
        ("6-9B", 12, 24, {"model_parallel_size": 8, "train_batch_size": 960}),
    ],
)
def test_each_layout_can_be_pasted_and_then_fits(model, gpus, gibibytes, keys):
    config = [PYTHIA / f"{model}.yml", "--set=device=cuda", *settings(keys)]
    flags = ["--gpus", gpus, "--gpu-memory", f"{gibibytes}G"]
    result, text = plan(*config, *flags), neox("plan", *config, *flags).stdout
    speeds = [found["relative_speed"] for found in result["layouts"]]
    assert speeds[0] == 1 and speeds == sorted(speeds, reverse=True)
    lines = re.findall(r"^ +(--set .*)", text, re.MULTILINE)
    assert len(lines) == min(5, len(speeds))
    for index, found in enumerate(result["layouts"]):
        pasted = lines[index].split() if index < len(lines) else settings(found["keys"])
        again = plan(*config, *pasted)
        assert again["ranks"] == gpus and again["tokens_per_step"] == result["tokens_per_step"]
        assert again["peak_bytes_per_rank"] == found["peak_bytes_per_rank"] <= gibibytes * GIB
        assert again["bytes_sent_per_step"] == found["bytes_sent_per_step"]


@pytest.mark.parametrize(
    "keys, gpus, placed",
    [
        ({"num_nodes": 2, "num_gpus": 4}, 32, "--nodes 8 --ntasks-per-node 4"),
        ({"num_nodes": 2, "num_gpus": 4}, 2, "--nodes 1 --ntasks-per-node 2"),
        ({"num_gpus": 8, "model_parallel_size": 8}, 4, "--nodes 1 --ntasks-per-node 4"),
        ({"num_nodes": 1, "global_num_gpus": 8}, 16, "--nodes 2 --ntasks-per-node 8"),
        ({"num_nodes": 4}, 16, "--nodes 4 --ntasks-per-node 4"),
        ({}, 64, "--nodes 8 --ntasks-per-node 8"),
        ({}, 8, "--nodes 1 --ntasks-per-node 8"),
    ],
)
def test_a_layout_brings_the_machines_that_it_needs(keys, gpus, placed):
    setup = ROOT / "configs" / "local_setup.yml"
    config = [PYTHIA / "70M.yml", setup, *settings(keys | {"launcher": "slurm"})]
    pasted = settings(plan(*config, "--gpus", gpus)["layouts"][0]["keys"])
    assert placed in neox("train", *config, *pasted, "--dry-run").stdout


def test_a_hostfile_keeps_its_say_over_the_machines(tmp_path):
    (tmp_path / "hosts").write_text("".join(f"{name} slots=4\n" for name in "abcd"))
    setup = ROOT / "configs" / "local_setup.yml"
    config = [PYTHIA / "70M.yml", setup, f"--set=hostfile={tmp_path}/hosts"]
    pasted = settings(plan(*config, "--gpus", 16)["layouts"][0]["keys"])
    assert "--host a:4,b:4,c:4,d:4" in neox("train", *config, *pasted, "--dry-run").stdout


@pytest.mark.parametrize("gpus, falls_back", [(8, False), (3, True)])
def test_notices_come_once(gpus, falls_back):
    keys = settings({"model_parallel_size": 2, "gas": 2, "num_workers": 3})
    printed = neox("plan", PYTHIA / "70M.yml", *keys, "--gpus", gpus).stderr
    counts = [printed.count(text) for text in ("gas is 2", "no effect here", "does not suit")]
    assert counts == [1, 1, falls_back]


def test_a_small_model_stays_whole_and_a_large_one_is_split():
    flags = ("--gpus", 8, "--gpu-memory", "40GiB")
    assert plan(PYTHIA / "410M.yml", *flags)["layouts"][0]["bytes_sent_per_step"]["tensor"] == 0
    best = plan(PYTHIA / "12B.yml", *flags)["layouts"][0]
    assert best["memory"]["gradients"] < 12 * GIB and best["offloaded_bytes"] == 0


@pytest.mark.parametrize(
    "flags, message",
    [
        (("--gpus", 2, "--gpu-memory", "4 gb"), "Add ranks or memory"),
        (("--gpus", 41), "cannot be divided among that many"),
    ],
)
def test_when_nothing_fits_it_says_why(flags, message):
    assert message in neox("plan", PYTHIA / "12B.yml", *flags).stdout


@pytest.mark.parametrize("size", ["80", "G", "-1G", "80X", "nan", "1e30G", "80GG", ""])
def test_a_size_that_is_none_is_refused(size):
    process = neox("plan", PYTHIA / "14M.yml", "--gpu-memory", size, status=2)
    assert "such as 80G" in process.stderr


def test_an_absurd_model_is_refused_at_once():
    keys = settings({"hidden_size": 262144, "num_layers": 4096})
    process = neox("plan", PYTHIA / "14M.yml", *keys, "--gpus", 8, status=2)
    assert "up to 10 trillion" in process.stderr


def test_a_bare_shape_is_enough(tmp_path):
    shape = {"num_layers": 2, "hidden_size": 8, "num_attention_heads": 2}
    (tmp_path / "shape.yml").write_text(json.dumps(shape | {"max_position_embeddings": 16}))
    result = plan(tmp_path / "shape.yml", gradient_accumulation_steps=2**24)
    assert result["tokens_per_step"] == 2**28 and result["steps"] is None
    assert len(result["assumptions"]) == 3


def test_gpt_neox_configs_are_planned():
    folder = shared_data("gpt-neox-configs")
    assert plan(folder / "pythia" / "70M.yml")["parameters"] == 70_426_624
    llama = neox("plan", folder / "llama" / "7B.yml", folder / "llama" / "train_config.yml")
    assert "MLP 11,008," in llama.stdout
    assert plan(folder / "175B.yml", "--gpus", 64, "--gpu-memory", "80G")["layouts"]
    planned = 0
    for path in folder.rglob("*.yml"):
        status = subprocess.run([NEOX, "config", path], capture_output=True).returncode
        neox("plan", path, status=status)
        planned += status == 0
    assert planned >= 38  # the rest are fragments, or not transformers that we train
