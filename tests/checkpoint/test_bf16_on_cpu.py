"""Runs with bf16 matmuls on a CPU, and runs that were saved before there were any."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from checkpoint.handmade import write_manifest
from harness import neox
from layouts import MODELS, layout
from training import CPU_INFO, DROPOUT, HAS_BF16, WITH_BF16, assert_same_bits

BF16 = {"precision": "bfloat16"}


@pytest.mark.parametrize("keys", [DROPOUT, {"moe_num_experts": 3, "moe_top_k": 2}])
def test_it_follows_fp32_and_resumes_bit_for_bit_on_other_threads(new_run, keys):
    exact, whole, parts = new_run(**keys), new_run(**keys, **BF16), new_run(**keys, **BF16)
    exact.train(env=WITH_BF16)
    assert "bfloat16 in the linear layers' matmuls" in whole.train(env=WITH_BF16)
    assert 1e-6 < abs(whole.curve() / exact.curve() - 1).max() < 5e-3
    parts.train(env=WITH_BF16, threads=1, exit_interval=13)
    parts.train(env=WITH_BF16, threads=3)
    assert_same_bits(whole, parts)


def test_it_is_chosen_only_where_it_is_faster(new_run):
    def is_chosen(**env):
        return "bfloat16 in the" in new_run(**BF16, train_iters=1).train(env=env)

    is_cooper_lake = re.search(r"^model\s*: 85$", CPU_INFO, re.MULTILINE)
    without_amx = HAS_BF16 and bool("GenuineIntel" not in CPU_INFO or is_cooper_lake)
    with_amx = "amx_bf16" in CPU_INFO and "ONEDNN=1" in neox("env").stdout
    assert is_chosen(DNNL_MAX_CPU_ISA="AVX512_CORE_BF16") == without_amx
    assert is_chosen() == (with_amx or without_amx)


def test_onednn_gets_the_same_calls_on_any_threads(new_run):
    if not HAS_BF16 or "ONEDNN=1" not in neox("env").stdout:
        pytest.skip("oneDNN's bf16 cannot run here")
    keys = {"hidden_size": 330, "num_layers": 1, "train_batch_size": 7, "pos_emb": "learned"}
    keys |= {"train_iters": 1, "eval_iters": 0, "make_vocab_size_divisible_by": 700}

    def shapes(threads):
        env = {"NEOX_CPU_BF16": "onednn", "DNNL_VERBOSE": "1", "OMP_NUM_THREADS": str(threads)}
        printed = neox("train", new_run(**BF16, **keys).config, env=env).stdout
        return Counter(re.findall(r"\d+x\d+:\d+x\d+", printed))

    alone = shapes(1)
    assert len(alone) > 5 and alone == shapes(3) == shapes(20)


@pytest.mark.usefixtures("with_mpi")
def test_several_ranks_make_the_same_run(new_run):
    keys = next(iter(MODELS.values())) | BF16 | {"train_iters": 4}
    one, several = new_run(**keys), new_run(**keys | layout("tp2 dp2 zero3"))
    one.train(env=WITH_BF16)
    assert "bfloat16 in the" in several.train(env=WITH_BF16, threads=1)
    np.testing.assert_allclose(several.curve(), one.curve(), rtol=1e-3)


def test_a_run_from_before_goes_on_in_fp32_until_its_precision_is_changed(new_run):
    exact, older = new_run(), new_run(**BF16)
    exact.train()
    older.train(env={"NEOX_CPU_BF16": "off"}, exit_interval=7)
    folder = older.save / "global_step7"
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["trainer"]["keeps_fp32"]
    write_manifest(folder, manifest)
    assert "it goes on as it was" in older.train(env=WITH_BF16, exit_interval=11)
    assert "it goes on as it was" in older.train(env=WITH_BF16, exit_interval=15)
    older.train(env=WITH_BF16, exit_interval=17, precision="fp32")
    assert "bfloat16 in the" in older.train(env=WITH_BF16)
    assert list(older.curve()[-13:] == exact.curve()[-13:]) == 10 * [True] + 3 * [False]
