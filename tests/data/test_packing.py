"""Labels, the ways of packing, epochs and weights by size, as `neox batch` shows them."""

import math

import numpy as np
import pytest
from data.files import write_dataset
from data.runs import batch, numpy_order, path_lists, random_documents, refusal, samples


def with_labels(folder, documents, labels, dtype="int32"):
    return {
        "data_path": write_dataset(folder / "text", documents),
        "label_data_path": write_dataset(folder / "labels", labels, dtype),
        "split": "1",
    }


def whole_documents(lengths, wanted, capacity, seed, method, chopped):
    """Which documents each item has, with numpy's generator used in GPT-NeoX's order."""
    generator = np.random.RandomState(seed)
    items, order, groups = generator.permutation(wanted), np.arange(len(lengths)), []
    while len(groups) <= wanted:
        if method == "pack_until_overflow":
            generator.shuffle(order)
        for i in (i for i in order if lengths[i] and (chopped or lengths[i] <= capacity)):
            if method == "unpacked" or not groups or lengths[[*groups[-1], i]].sum() > capacity:
                groups.append([])
            groups[-1].append(i)
    return [groups[item] for item in items]


def padded(documents, group, capacity, filler):
    return (np.concatenate([documents[i] for i in group]).tolist() + [filler] * capacity)[:capacity]


@pytest.mark.parametrize("chopped", [True, False])
@pytest.mark.parametrize("method", ["pack_until_overflow", "unpacked"])
def test_whole_documents_are_dealt_from_their_own_split(tmp_path, method, chopped):
    documents = random_documents(5, 80, 24)
    labels = [np.where(document % 3 == 0, -100, document + 1) for document in documents]
    keys = with_labels(tmp_path, documents, labels) | {"split": "1,1", "eval_iters": 1}
    keys |= {"pack_impl": method, "allow_chopped": chopped}
    keys |= {"train_iters": 1, "train_batch_size": 150}
    for split, part in ("train", slice(40)), ("valid", slice(40, 80)):
        lengths = np.array([len(document) for document in documents[part]])
        assert {0, 17, 18} & set(lengths) and max(lengths) > 17
        groups = whole_documents(lengths, 150, 17, 1234, method, chopped)
        ids = [padded(documents[part], group, 17, 0) for group in groups]
        targets = [padded(labels[part], group, 17, -100)[1:] for group in groups]
        assert samples(tmp_path, keys, [1], split) == ids
        assert samples(tmp_path, keys, [1], split, "--labels") == targets
    assert ("lose their ends" if chopped else "are left out") in batch(tmp_path, keys).stderr


def best_fit_decreasing(lengths, capacity):
    """How full each sample is."""
    loads = []
    for length in sorted(lengths, reverse=True):
        best = max((load for load in loads if load + length <= capacity), default=0)
        if best:
            loads.remove(best)
        loads.append(best + length)
    return sorted(loads)


@pytest.mark.parametrize("count", [80, 1500])
def test_best_fit_fills_the_samples_of_each_epoch(tmp_path, count):
    lengths = np.random.default_rng(count).integers(1, 15, count)
    documents = [[i + 1] * length for i, length in enumerate(lengths)]
    loads = best_fit_decreasing(lengths, 17)
    keys = {"data_path": write_dataset(tmp_path / "a", documents), "split": "1"}
    keys |= {"pack_impl": "best_fit", "train_iters": 1, "train_batch_size": 3 * len(loads)}
    rows, epochs = iter(samples(tmp_path, keys, [1])), [[], []]
    for epoch in epochs:
        left = sum(lengths)
        while left > 0:
            epoch.append(next(rows))
            left -= np.count_nonzero(epoch[-1])
        assert np.bincount(np.ravel(epoch))[1:].tolist() == lengths.tolist()
        assert len(epoch) < 1.02 * len(loads)  # the larger has three windows
        assert count > 80 or sorted(np.count_nonzero(epoch, axis=1)) == loads
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("dtype, masked", [("int8", -1), ("int16", -100), ("int64", -(2**40))])
def test_labels_follow_their_tokens_through_a_packed_blend(tmp_path, dtype, masked):
    texts, labels = [], []
    for name in range(2):
        documents = random_documents(name, 30, 25)
        texts.append(write_dataset(tmp_path / f"text{name}", documents))
        masks = [np.where(document % 2, masked, document // 2) for document in documents]
        labels.append(write_dataset(tmp_path / f"labels{name}", masks, dtype))
    keys = path_lists(*texts) | {"train_label_data_paths": labels, "train_batch_size": 60}
    ids = np.array(samples(tmp_path, keys, [1]))[:, 1:]
    expected = np.where(ids % 2, -100, ids // 2).tolist()
    assert samples(tmp_path, keys, [1], "train", "--labels") == expected
    assert np.min(samples(tmp_path, keys, [1], "valid", "--labels")) > 0


def test_masks_and_padding_are_shown(tmp_path):
    text = [*b"Q: yes\0no"]
    keys = with_labels(tmp_path, [text], [[-100] * 3 + text[3:]])
    keys |= {"pack_impl": "unpacked", "train_batch_size": 1, "seq_length": 10}
    heading = "--- sample 1 of 1: the loss counts {} of 10 tokens; 2 are padding ---\n"
    assert batch(tmp_path, keys).stdout == heading.format(6) + "⟦Q: ⟧yes<|0|>no\n"
    keys |= {"eod_mask_loss": True}  # inside a document, the labels decide
    assert batch(tmp_path, keys).stdout == heading.format(6) + "⟦Q: ⟧yes<|0|>no\n"
    assert samples(tmp_path, keys | {"label_data_path": None}, [1], flag="--labels") == [
        [*b": yes\0", -100, ord("o"), -100, -100]
    ]


@pytest.mark.parametrize(
    "labels, dtype, message",
    [
        ([[1] * 20], "int32", "has 1 documents, but its text"),
        ([[1] * 20, [1] * 19], "int32", "has 19 labels for document 1 (from 0)"),
        ([[1] * 20, [512] * 20], "int32", "labels.bin: document 1 (from 0) has the token id 512"),
        ([[1] * 20, [65436] * 20], "uint16", "-100 needs int32"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, labels, dtype, message):
    assert message in refusal(tmp_path, with_labels(tmp_path, [[1] * 20] * 2, labels, dtype))


def test_no_document_that_fits_is_refused(tmp_path):
    prefix = write_dataset(tmp_path / "a", [[1] * 18, []])
    keys = {"pack_impl": "unpacked", "allow_chopped": False}
    for data in {"data_path": prefix}, path_lists(prefix):
        assert "no document of at most 17 tokens" in refusal(tmp_path, keys | data)


LISTS = path_lists("a", "b")
EPOCHS = LISTS | {"train_iters": None, "train_epochs": 2}


@pytest.mark.parametrize(
    "keys, message",
    [
        (LISTS | {"test_label_data_paths": ["c"]}, "one label dataset for each of the 2"),
        (LISTS | {"label_data_path": "c"}, "give train_label_data_paths"),
        ({"data_path": "a", "train_label_data_paths": ["c"]}, "give label_data_path"),
        (LISTS | {"train_epochs": 2}, "remove train_iters"),
        (EPOCHS | {"train_data_weights": [1, 2]}, "remove train_data_weights"),
        (EPOCHS | {"weight_by_num_documents": True}, "remove weight_by_num_documents"),
    ],
)
def test_keys_that_conflict_are_refused(tmp_path, keys, message):
    assert message in refusal(tmp_path, keys)


def test_an_epoch_is_replayed_in_whole_batches(tmp_path):
    documents = random_documents(1, 20, 40)
    keys = {"data_path": write_dataset(tmp_path / "a", documents), "split": "1"}
    keys |= {"train_iters": None, "train_epochs": 3}
    order = numpy_order(documents, 1, 16, 1234)
    steps = (len(order) - 1) // 4
    assert samples(tmp_path, keys, range(1, steps + 3)) == order[: 4 * steps] + order[:8]
    assert f"train_iters is {3 * steps}\n" in batch(tmp_path, keys, step=3 * steps + 1).stderr
    assert "at least one batch" in refusal(tmp_path, keys | {"train_batch_size": len(order)})
    large = write_dataset(tmp_path / "b", documents * 3)
    keys |= path_lists(keys["data_path"], large) | {"data_path": None}
    assert f"samples in {large}; merge" in batch(tmp_path, keys).stderr


@pytest.mark.parametrize("counts, alpha", [([5, 20, 75], 1), ([5, 20, 75], 0.3), ([9], 0.5)])
def test_weights_follow_from_the_numbers_of_documents(tmp_path, counts, alpha):
    datasets = [random_documents(count, count, 30) for count in counts]
    keys = path_lists(*(write_dataset(tmp_path / str(len(d)), d) for d in datasets))
    keys |= {"weight_by_num_documents": True, "weighted_sampler_alpha": alpha}
    keys |= {"train_iters": 1, "train_batch_size": 300, "train_data_weights": counts}
    shares = np.array(counts) / sum(counts)
    weights = shares**alpha * (1 - shares) if len(counts) > 1 else shares
    weights /= weights.sum()
    orders = [
        numpy_order(documents, math.ceil(300 * weight * 1.005), 16, 1234)
        for documents, weight in zip(datasets, weights, strict=True)
    ]
    taken, expected = np.zeros(len(counts), int), []
    for item in range(300):
        source = np.argmax(weights * max(item, 1) - taken)
        expected.append(orders[source][taken[source]])
        taken[source] += 1
    assert samples(tmp_path, keys, [1]) == expected
