"""No sample repeats until its source is used up, whatever changes at a resume."""

import json
import random
import shutil

import numpy as np
import pytest
from data.files import write_dataset, write_tokenizer
from harness import neox
from layouts import assert_same_run, layout
from training import DROPOUT, assert_same_bits

SMALL = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "eval_iters": 0}
SMALL |= {"seq_length": 8, "override_lr_scheduler": True, "split": "1,0,0"}
FROZEN = {"optimizer": {"type": "SGD", "params": {"lr": 1e-30}}}
METHODS = ["packed", "pack_until_overflow", "unpacked", "best_fit"]


class Corpus:
    """Three datasets, in which no id comes twice. Source N has the ids from 1000 * N + 1."""

    def __init__(self, folder):
        draw = random.Random(5)
        self.documents, self.paths = [], []
        for source, count in enumerate([60, 40, 25]):
            ends = np.cumsum([1000 * source + 1] + [draw.randint(1, 20) for _ in range(count)])
            self.documents.append([list(range(a, b)) for a, b in zip(ends, ends[1:], strict=False)])
            self.paths.append(str(write_dataset(folder / f"source{source}", self.documents[-1])))
        write_tokenizer(folder, extra_tokens=[f"t{i}" for i in range(2700)])
        self.keys = SMALL | {"tokenizer_type": "GPT2BPETokenizer", "data_path": self.paths[0]}
        self.keys |= {"vocab_file": folder / "vocab.json", "merge_file": folder / "merges.txt"}

    def blend(self, weights):
        """Keys for a blend, from the weights of some sources by number."""
        paths = [self.paths[source] for source in weights]
        keys = {f"{split}_data_paths": paths for split in ("train", "valid", "test")}
        return keys | {"train_data_weights": [*weights.values()], "data_path": None, "split": None}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("sources"))


def change(run, **changes):
    run.keys = {key: value for key, value in (run.keys | changes).items() if value is not None}
    run.config.write_text(json.dumps(run.keys, indent=1, default=str))


def samples(run, first, last):
    return [sample for step in range(first, last + 1) for sample in run.batch(step)]


class Ledger:
    """What has been read of one source in this epoch."""

    def __init__(self, documents):
        self.documents, self.read, self.epochs = documents, set(), 0

    def is_used_up(self, keys):
        length = keys["seq_length"]
        if keys["pack_impl"] == "packed":
            return sum(map(len, self.documents)) - len(self.read) <= length
        usable = [
            text for text in self.documents if keys["allow_chopped"] or len(text) <= length + 1
        ]
        return all(self.read & set(text[: length + 1]) for text in usable)

    def enter(self, sample, keys):
        """Returns whether the source was used up before it."""
        tokens = [token for token in sample if token]
        unshared = tokens[1:-1] if keys["pack_impl"] == "packed" else tokens
        if self.read & set(unshared):
            assert self.is_used_up(keys), (sample, keys)
            self.read, self.epochs = set(), self.epochs + 1
        self.read |= set(tokens)
        return self.epochs > 0


def draw_changes(draw, corpus):
    sources = draw.sample(range(3), draw.randint(1, 3))
    choices = [
        {"train_batch_size": draw.randint(2, 9)},
        {"seq_length": draw.randint(6, 24)},
        {"pack_impl": draw.choice(METHODS), "allow_chopped": draw.random() < 0.7},
        {"seed": draw.randint(1, 99)},
        corpus.blend({source: draw.randint(1, 4) for source in sources}),
    ]
    return {k: v for keys in draw.sample(choices, draw.randint(0, 2)) for k, v in keys.items()}


@pytest.mark.parametrize("seed", range(8))
def test_nothing_repeats_until_its_source_is_used_up(new_run, corpus, seed):
    draw = random.Random(seed)
    keys = {"pack_impl": METHODS[seed % len(METHODS)], "allow_chopped": True, "train_iters": 6}
    run = new_run(**corpus.keys | keys | corpus.blend({0: 2, 1: 1}))
    ledgers, shown, step = [Ledger(documents) for documents in corpus.documents], {}, 0
    for _ in range(6):
        end = min(step + draw.randint(1, 7), run.keys["train_iters"])
        repeats = 0
        for number in range(step + 1, end + 1):
            shown[number] = run.batch(number)
            assert np.shape(shown[number]) == (
                run.keys["train_batch_size"],
                run.keys["seq_length"] + 1,
            )
            repeats += sum(ledgers[row[0] // 1000].enter(row, run.keys) for row in shown[number])
        printed = run.train(threads=1, exit_interval=end)
        if end == run.keys["train_iters"] and "to come" in printed:
            assert f"; {repeats or 'none'} of the " in printed
        step = end
        change(run, **draw_changes(draw, corpus))
        if step == run.keys["train_iters"] or draw.random() < 0.3:
            change(run, train_iters=step + draw.randint(1, 12))
    for number in draw.sample(sorted(shown), 4):
        assert run.batch(number) == shown[number]


@pytest.mark.parametrize("blended", [False, True])
def test_a_new_batch_size_goes_on_in_the_same_order(new_run, corpus, blended):
    keys = corpus.keys | FROZEN | (corpus.blend({0: 3, 1: 2}) if blended else {}) | DROPOUT
    whole, parted = (new_run(**keys, train_batch_size=8, train_iters=6) for _ in range(2))
    whole.train(), parted.train(exit_interval=3)
    change(parted, train_batch_size=4, train_iters=9)
    assert samples(parted, 1, 9) == samples(whole, 1, 6)
    printed = parted.train()
    assert "none of the 24 samples to come are repeats" in printed
    # Dropout follows the tokens, so the same samples get the same masks.
    assert parted.curve()[3:].reshape(3, 2).mean(1) == pytest.approx(whole.curve()[3:], rel=1e-6)


def test_a_step_trains_on_what_neox_batch_shows(new_run, corpus, tmp_path):
    run = new_run(**corpus.keys | FROZEN, train_iters=12)
    run.train(exit_interval=10)
    change(run, seq_length=13, train_batch_size=3)
    rows = write_dataset(tmp_path / "rows", run.batch(11))
    keys = {"data_path": rows, "pack_impl": "unpacked", "seq_length": 13, "train_batch_size": 3}
    alone = new_run(**corpus.keys | FROZEN | keys, train_iters=1)
    run.train(), alone.train()
    assert run.curve()[10] == pytest.approx(alone.curve()[0], rel=1e-6)


@pytest.mark.usefixtures("with_mpi")
def test_a_changed_run_resumes_bit_for_bit_and_on_any_layout(new_run, corpus, tmp_path):
    runs = whole, parted, spread = [
        new_run(**corpus.keys | DROPOUT, train_iters=8, exit_interval=5) for _ in range(3)
    ]
    keys = {"seq_length": 12, "train_batch_size": 6, "train_iters": 30, "exit_interval": None}
    for run in runs:
        run.train()
        change(run, **keys | corpus.blend({2: 1, 0: 2}))
    whole.train()
    change(parted, data_cache_path=tmp_path / "cache")
    parted.train(exit_interval=17)
    assert "to come" not in parted.train()
    assert_same_bits(whole, parted)
    change(spread, **layout("dp2 micro1"))
    spread.train(threads=1)
    assert_same_run(spread, whole)


def test_a_shortened_run_of_many_epochs_reads_the_unread_first(new_run, corpus):
    run = new_run(**corpus.keys, pack_impl="unpacked", train_iters=100)
    run.train(exit_interval=5)
    read = {row[0] for row in samples(run, 1, 5)}
    change(run, train_iters=20)
    rest = [row[0] for row in samples(run, 6, 20)]
    assert sorted([*read, *rest[: 60 - len(read)]]) == [text[0] for text in corpus.documents[0]]
    assert f"{len(read)} of the 60 samples to come are repeats" in run.train()


def test_best_fit_goes_on_in_its_order_when_the_run_grows(new_run, corpus):
    keys = corpus.keys | {"pack_impl": "best_fit", "seq_length": 24, "train_batch_size": 8}
    whole, grown = new_run(**keys, train_iters=9), new_run(**keys, train_iters=5)
    grown.train()
    change(grown, train_iters=9)
    assert samples(grown, 5, 9) == samples(whole, 5, 9)


def test_train_epochs_counts_what_has_been_read(new_run, corpus):
    run = new_run(**corpus.keys, train_iters=None, train_epochs=1, train_batch_size=8)
    run.train(exit_interval=4)
    change(run, train_batch_size=2)
    run.train()
    steps = len(run.curve())
    starts = [row[0] for row in samples(run, 1, steps)]
    in_an_epoch = sum(map(len, corpus.documents[0])) // 8
    assert in_an_epoch - 3 <= len(set(starts)) == len(starts) <= in_an_epoch
    change(run, train_epochs=2)
    run.train()
    assert len(run.curve()) - steps == len(starts) // 2
    assert "has already read as much as 2 epochs" in run.train(status=2, train_epochs=1)


def test_a_dataset_is_known_when_moved_or_extended_but_not_when_rewritten(
    new_run, corpus, tmp_path
):
    documents = corpus.documents[0]
    path = write_dataset(tmp_path / "text", documents[:30])
    run = new_run(**corpus.keys | {"data_path": path}, pack_impl="unpacked", train_iters=7)
    run.train(exit_interval=3)
    read = samples(run, 1, 3)
    coming = samples(run, 4, 7)
    change(run, data_path=write_dataset(tmp_path / "moved", documents[:30]))
    assert samples(run, 4, 7) == coming

    change(run, data_path=write_dataset(path, documents), train_iters=15)
    assert sorted(read + samples(run, 4, 15)) == [(text + [0] * 9)[:9] for text in documents]
    write_dataset(path, documents[::-1])
    assert "up to 12 samples will be repeats" in run.train()


def test_a_dataset_that_has_left_the_run_may_be_deleted(new_run, corpus, tmp_path):
    gone = tmp_path / "gone"
    gone.mkdir()
    run = new_run(**corpus.keys | {"data_path": write_dataset(gone / "text", corpus.documents[1])})
    run.train(exit_interval=3)
    shutil.rmtree(gone)
    change(run, data_path=corpus.paths[0])
    run.train()
    assert "had at step 2" in neox("batch", run.config, "--step", 2, "--ids", status=2).stderr


def test_the_report_counts_the_tokens_of_each_batch_size(new_run, corpus, tmp_path):
    run = new_run(**corpus.keys, train_batch_size=8, train_iters=5)
    run.train(exit_interval=3)
    run.train(train_batch_size=2, seq_length=10)
    neox("report", run.folder, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert '"stepSizes":[[0,0,64],[3,192,20]]' in page and "<td>232<" in page
