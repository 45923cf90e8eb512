"""Text in data_path: tokenized once into a cache that nothing depends on."""

import collections
import fcntl
import json
import random
import re
import shutil
import time
from pathlib import Path

import pytest
from data.runs import batch, refusal, samples
from harness import neox
from inference import write_lines
from training import Run, assert_same_bits, make_corpus


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


def numbered(count, name="d", longest=30):
    draw = random.Random(count)
    return [f"{name}{i}:" + "x" * draw.randrange(longest) for i in range(count)]


def write_texts(path, texts, key="text"):
    path.parent.mkdir(exist_ok=True)
    return write_lines(path, [{key: text} for text in texts])


def documents_in(rows):
    """To CharLevelTokenizer, a zero ends a document. It pads too."""
    return [text.decode() for row in rows for text in bytes(row).split(b"\0") if text]


def entries(folder):
    return sorted((folder / "neox-cache").iterdir())


@pytest.fixture
def raw_run(tmp_path):
    make_corpus(tmp_path)
    return lambda name, **keys: Run(tmp_path / name, tmp_path / "corpus.jsonl", **keys)


def test_it_is_the_run_of_its_dataset_and_resumes_without_the_cache(raw_run, tmp_path):
    keys = {"train_iters": 6}
    whole = Run(tmp_path / "whole", tmp_path / "corpus_text_document", **keys)
    whole.train()
    run = raw_run("raw", **keys)
    assert "tokenizing" in run.train(exit_interval=2)
    assert "tokenizing" not in run.train(exit_interval=4)
    shutil.rmtree(tmp_path / "neox-cache")
    printed = run.train()
    assert "tokenizing" in printed and "warning" not in printed
    assert_same_bits(run, whole)
    assert neox("eval", run.config).stdout == neox("eval", whole.config).stdout


def test_the_key_has_the_bytes_and_the_settings_but_not_the_place(tmp_path):
    def tokenizes(**keys):
        return "tokenizing" in batch(tmp_path, {"data_path": path} | keys, "--ids").stderr

    path = write_lines(tmp_path / "a.jsonl", [{"text": "a" * 40, "body": "b" * 40}])
    assert tokenizes() and not tokenizes(seq_length=8, seed=2)
    assert tokenizes(jsonl_key="body") and tokenizes(skip_bad_data=True)
    assert samples(tmp_path, {"data_path": path, "jsonl_key": "body"}, [1])[0][:2] == [98, 98]
    path.write_text(path.read_text().replace("aa", "cc"))
    assert samples(tmp_path, {"data_path": path}, [1])[0][:2] == [99, 99]
    (tmp_path / "moved").mkdir()
    path = path.rename(tmp_path / "moved" / path.name)
    assert not tokenizes(data_cache_path=tmp_path / "neox-cache")


def test_damage_and_what_a_crash_left_are_cleared_away(tmp_path):
    keys = {"data_path": write_texts(tmp_path / "a.jsonl", numbered(40))}
    expected = samples(tmp_path, keys, [1])
    (entry,) = entries(tmp_path)
    for name in ("data_text_document.bin", "data_text_document.idx", "report.json"):
        (entry / name).write_bytes((entry / name).read_bytes()[::-1])
        assert "is damaged, so it is made again" in batch(tmp_path, keys).stderr
    host = Path("/proc/sys/kernel/hostname").read_text().strip()
    entry.rename(f"{entry}.partial-{host}-0")
    assert samples(tmp_path, keys, [1]) == expected and entries(tmp_path) == [entry]


def test_a_folder_that_cannot_be_written_gives_way_to_the_users(tmp_path, monkeypatch):
    keys = {"data_path": write_texts(tmp_path / "a.jsonl", numbered(40))}
    (tmp_path / "neox-cache").touch()  # permissions would not stop root
    assert f"so the tokens go to {tmp_path}/home/neox" in batch(tmp_path, keys).stderr
    assert "tokenizing" not in batch(tmp_path, keys).stderr
    monkeypatch.setenv("XDG_CACHE_HOME", str(keys["data_path"]))
    assert "name another folder in data_cache_path" in refusal(tmp_path, keys)


def test_ranks_wait_for_another_job_longer_than_their_timeout(raw_run, tmp_path, with_mpi):
    timeout = 5  # of every other wait too, and so long enough for a busy machine
    run = raw_run("run", num_gpus=2, train_iters=1, eval_iters=0, distributed_timeout=timeout)
    run.batch(1)
    (entry,) = entries(tmp_path)
    shutil.rmtree(entry)
    with open(f"{entry}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with run.start() as process:
            assert any("waiting for another process" in line for line in process.stderr)
            for _ in range(10 * (timeout + 2)):  # as the watchdog naps, so that load slows both
                time.sleep(0.1)
            assert process.poll() is None
            lock.close()
            printed = process.stderr.read()
    assert process.returncode == 0 and printed.count("tokenizing") == 1, printed


def test_a_file_that_gains_documents_repeats_none(tmp_path):
    texts = numbered(32)
    path = write_texts(tmp_path / "a.jsonl", texts[:16])
    keys = {"pack_impl": "unpacked", "split": "1,0,0"}
    run = Run(tmp_path / "run", path, **keys, train_iters=3)
    run.train()
    write_texts(path, texts)
    run = Run(run.folder, path, **keys, train_iters=8, override_lr_scheduler=True)
    run.train()
    assert sorted(documents_in(sum(map(run.batch, range(1, 9)), []))) == sorted(texts)


@pytest.mark.parametrize("has_validation", [True, False])
def test_a_folders_own_splits_are_used(tmp_path, has_validation):
    for name in ["train", "test"] + ["validation"] * has_validation:
        write_texts(tmp_path / "set" / f"{name}.jsonl", numbered(20, name, longest=2))
    write_texts(tmp_path / "set" / "stray.jsonl", ["stray"])
    keys = {"data_path": tmp_path / "set", "pack_impl": "unpacked", "split": "8,1,1"}

    def sources(keys, split):
        texts = documents_in(samples(tmp_path, keys, [1, 2], split))
        return {re.match("[a-z]+", text)[0] for text in texts}

    assert sources(keys, "train") == {"train"} and sources(keys, "test") == {"test"}
    assert sources(keys, "valid") == {"validation" if has_validation else "train"}
    assert "leaves out files such as" in batch(tmp_path, keys).stderr
    lists = {f"{split}_data_paths": [tmp_path / "set"] for split in ("train", "valid", "test")}
    if has_validation:
        assert sources(lists | {"pack_impl": "unpacked"}, "valid") == {"validation"}
    else:
        assert "test, train" in refusal(tmp_path, lists)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"data_path \(.*run.yml:\d+\): .*a.jsonl:2.*, or set skip_bad_data: true to"),
        ({"jsonl_key": "body"}, "a.jsonl:1.*body.* with jsonl_key, or set"),
        ({"label_data_path": "labels"}, "remove label_data_path"),
        ({"use_data_cache": False}, "remove use_data_cache"),
        ({"data_path": "missing.jsonl"}, "there is no missing.jsonl\n"),
    ],
)
def test_mistakes_are_named(tmp_path, keys, message):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n{"text": \n')
    assert re.search(message, refusal(tmp_path, {"data_path": tmp_path / "a.jsonl"} | keys))
    assert not list(tmp_path.glob("neox-cache/*"))


def test_what_was_dropped_is_told_at_every_start(tmp_path):
    path = write_texts(tmp_path / "a.jsonl", ["a" * 40, ""])
    path.write_text(path.read_text() + "{\n")
    for _ in range(2):
        printed = batch(tmp_path, {"data_path": path, "skip_bad_data": True}).stderr
        assert "empty documents dropped: 1" in printed and "bad lines dropped: 1" in printed


@pytest.fixture(scope="module")
def base_model(tmp_path_factory, toy_corpus):
    keys = {"num_layers": 1, "hidden_size": 12, "seq_length": 384, "max_position_embeddings": 384}
    run = Run(tmp_path_factory.mktemp("base"), toy_corpus, train_iters=1, eval_iters=0, **keys)
    run.train()
    return run.save


def fine_tune(folder, base_model, **keys):
    run = Run(folder, None)
    keys |= {"load": base_model, "finetune": True, "save": run.save, "log_dir": folder}
    run.config.write_text(json.dumps(keys | {"device": "cpu"}, default=str))
    return run


def test_a_fine_tune_reads_whole_documents_for_three_epochs(base_model, tmp_path):
    texts = numbered(200, longest=80)
    keys = {"data_path": write_texts(tmp_path / "a.jsonl", texts), "fit_seq_length": True}
    run = fine_tune(tmp_path / "run", base_model, **keys)
    planned = json.loads(neox("plan", run.config, "--json").stdout)["steps"]
    printed = run.train()
    assert "samples of 128 tokens" in printed and "warning" not in printed
    for default in ("pack_impl best_fit", "reset_attention_mask", "train_epochs 3"):
        assert re.search(f"defaults .*{default}", printed)
    assert len(run.curve()) == planned
    counts = collections.Counter(documents_in(sum(map(run.batch, range(1, planned + 1)), [])))
    assert counts.keys() == set(texts[:194]) and min(counts.values()) == 3
    assert counts.total() < 3.2 * 194
    validations = run.metrics("validation")
    assert [line["tokens"] for line in validations] == [sum(map(len, texts[194:]))] * 3
    assert validations[0]["loss"] > validations[1]["loss"] > validations[2]["loss"]
    measured = json.loads(neox("eval", run.config, "--load", run.save, "--json").stdout)
    assert measured["validation"]["loss"] == pytest.approx(validations[2]["loss"], rel=1e-6)

    resumed = fine_tune(tmp_path / "resumed", base_model, **keys)
    resumed.train(exit_interval=11)
    assert "warning" not in resumed.train()
    assert_same_bits(resumed, run)


def test_a_fine_tune_that_packed_in_turn_goes_on_so(base_model, tmp_path):
    """That was once the default, so its config need not say so."""
    keys = {"data_path": write_texts(tmp_path / "a.jsonl", numbered(100)), "seq_length": 64}
    keys |= {"train_epochs": 1, "split": "7,3,0", "eval_iters": 1}
    whole, old = (fine_tune(tmp_path / name, base_model, **keys) for name in ("whole", "old"))
    whole.train(pack_impl="pack_until_overflow")
    old.train(pack_impl="pack_until_overflow", exit_interval=1)
    for printed in old.train(exit_interval=2), old.train():
        assert "warning" not in printed and "pack_impl pack_until_overflow" in printed
    assert_same_bits(old, whole)
    measured = json.loads(neox("eval", old.config, "--load", old.save, "--json").stdout)
    assert measured["validation"]["tokens"] == whole.metrics("validation")[0]["tokens"]


@pytest.mark.parametrize("method", ["pack_until_overflow", "best_fit"])
def test_a_plan_counts_the_padding_in_its_epochs(tmp_path, method):
    """No two of these fit in a sample, so an epoch is 100 samples and not 54."""
    path = write_texts(tmp_path / "a.jsonl", ["x" * 16] * 100)
    keys = {"pack_impl": method, "seq_length": 32, "split": "1,0,0"}
    run = Run(tmp_path / "run", path, **keys, train_iters=50, train_batch_size=4)
    assert json.loads(neox("plan", run.config, "--json").stdout)["epochs"] == 2


def test_each_listed_file_gets_the_same_epochs(base_model, tmp_path):
    texts = [numbered(60, "a"), numbered(9, "b")]
    paths = [write_texts(tmp_path / f"{i}.jsonl", part) for i, part in enumerate(texts)]
    lists = {f"{split}_data_paths": paths for split in ("train", "valid", "test")}
    run = fine_tune(tmp_path / "run", base_model, train_epochs=1, seq_length=48, **lists)
    run.train()
    steps = range(1, len(run.curve()) + 1)
    assert set(documents_in(sum(map(run.batch, steps), []))) == {*texts[0], *texts[1]}
    assert run.metrics("test")[0]["tokens"] == sum(map(len, texts[0] + texts[1]))


def test_a_book_keeps_its_end(base_model, tmp_path):
    (tmp_path / "book.txt").write_text("a" * 900 + "z" * 100)
    run = fine_tune(tmp_path / "run", base_model, data_path=tmp_path / "book.txt")
    printed = run.train()
    assert "pack_impl is packed" in printed
    assert f"the last {(3 * 1001 - 1) % 384} training tokens are left out of one epoch" in printed
    assert any(ord("z") in row for row in run.batch(1))
    assert "1 of the 1 training documents" in run.train(pack_impl="unpacked", save=None)


@pytest.fixture
def chat_keys(tmp_path):
    """Conversations, and a tokenizer whose ids are ASCII and whose turns end with "$"."""
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    model = {
        "type": "BPE",
        "vocab": {chr(i) if i else "<pad>": i for i in range(128)},
        "merges": [],
    }
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": model, "decoder": {"type": "Fuse"}})
    )
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}${% endfor %}"
    template += "{{ 'a:' if add_generation_prompt }}"
    settings = {"chat_template": template, "eos_token": "$"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    records = [
        {"prompt": prompt, "completion": "Yo", "text": "plain"} for prompt in ("Hi", "x" * 30)
    ]
    records.append({"messages": [{"role": "user", "content": "Anyone?"}], "text": "plain"})
    keys = {"tokenizer_type": "HFTokenizer", "vocab_file": folder, "split": "1,0,0"}
    return keys | {"data_path": write_lines(tmp_path / "c.jsonl", records), "pack_impl": "unpacked"}


def test_conversations_bring_their_labels_and_their_losses_are_counted(chat_keys, tmp_path):
    for _ in range(2):
        process = batch(tmp_path, chat_keys | {"train_batch_size": 20})
        assert "⟦u:Hi$a:⟧Yo$\n" in process.stdout
        assert "conversations with no trained token dropped: 1" in process.stderr
        assert re.search("1 of the 2 training documents .* lose their ends", process.stderr)
        assert re.search("1 of the 2 training documents .* no trained token", process.stderr)


def test_a_new_template_or_a_named_field_is_tokenized_afresh(chat_keys, tmp_path):
    batch(tmp_path, chat_keys)
    settings = chat_keys["vocab_file"] / "tokenizer_config.json"
    settings.write_text(settings.read_text().replace(":{{", "={{").replace("a:", "a="))
    assert "u=" in batch(tmp_path, chat_keys).stdout
    assert "plain$" in batch(tmp_path, chat_keys | {"jsonl_key": "text"}).stdout


@pytest.mark.parametrize("objective", ["normal", "dpo"])
def test_the_key_for_a_template_is_part_of_the_caches(chat_keys, tmp_path, objective):
    keys = chat_keys | {"train_impl": objective}
    if objective == "dpo":
        pair = {"prompt": [{"role": "user", "content": "Hi"}], "chosen": "Yo", "rejected": "No"}
        write_lines(keys["data_path"], [pair])
    assert "u:" in batch(tmp_path, keys).stdout
    keys["chat_template"] = tmp_path / "t.jinja"
    settings = json.loads((keys["vocab_file"] / "tokenizer_config.json").read_text())
    for mark in "=>":
        keys["chat_template"].write_text(settings["chat_template"].replace(":", mark))
        assert f"u{mark}" in batch(tmp_path, keys).stdout
    keys["chat_template"].unlink()
    assert re.search(r"chat_template \(.*run.yml:\d+\): .*t.jinja", refusal(tmp_path, keys))


def test_a_table_names_its_unread_columns_and_its_keys(chat_keys, tmp_path):
    path = tmp_path / "c.csv"
    keys = chat_keys | {"data_path": path}
    path.write_text(",prompt,completion,score\n0,Hi,Yo,5\n")
    assert batch(tmp_path, keys).stderr.count('are not read: "score"\n') == 1
    path.write_text("id,body\n0,Hi\n")
    assert "name the right one with jsonl_key" in refusal(tmp_path, keys)
    path.write_text("id,text\n0,Hi\n1,a,b\n2,Ho\n")
    assert re.search("c.csv:3: .*set skip_bad_data: true to drop the row", refusal(tmp_path, keys))


def test_showing_a_config_needs_no_data(base_model, tmp_path):
    run = fine_tune(tmp_path / "run", base_model, data_path=tmp_path / "later.jsonl")
    assert json.loads(neox("config", run.config, "--json").stdout)["train_epochs"] == 3
    assert "the data is not ready" in neox("train", run.config, "--dry-run").stderr
    write_texts(tmp_path / "later.jsonl", numbered(9))
    assert "not ready" not in neox("train", run.config, "--dry-run").stderr
    assert not (tmp_path / "neox-cache").exists()
