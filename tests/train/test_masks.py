"""The loss is the mean over the unmasked tokens of the global batch, however that is cut up."""

import numpy as np
import pytest
from data.files import write_dataset
from layouts import assert_same_run, layout
from training import assert_same_bits

# Without momentum, clipping or decay, a step of SGD at rate 1 subtracts the gradient itself.
ONE_GRADIENT = {"optimizer": {"type": "SGD", "params": {"lr": 1}}, "lr_decay_style": "constant"}
ONE_GRADIENT |= {"warmup": 0, "weight_decay": 0, "gradient_clipping": 0, "extra_save_iters": [0]}
ONE_GRADIENT |= {"train_iters": 1, "eval_iters": 1, "num_attention_heads": 4}


def rows_with(folder, counts):
    """Keys for a run in which each split has a row of 33 tokens for each count of unmasked ones."""
    rows = np.random.default_rng(1).integers(1, 500, (3 * len(counts), 33))
    labels = np.where(np.arange(33) >= 33 - np.tile(counts, 3)[:, None], rows, -100)
    return {
        "data_path": write_dataset(folder / "text", rows),
        "label_data_path": write_dataset(folder / "labels", labels, "int32"),
        "split": "1,1,1",
        "seq_length": 32,
        "pack_impl": "unpacked",
    }


def gradient(run):
    before, after = run.tensors(0), run.tensors(1)
    return np.concatenate([(before[name] - after[name]).ravel() for name in sorted(before)])


@pytest.mark.usefixtures("with_mpi")
@pytest.mark.parametrize("name", ["micro1", "dp2 micro2", "tp2 pp2 sp micro1"])
def test_uneven_rows_give_one_gradient(new_run, tmp_path, name):
    keys = ONE_GRADIENT | rows_with(tmp_path, [0, 1, 7, 31])
    reference, run = new_run(**keys), new_run(**keys | layout(name))
    reference.train(), run.train(threads=1)
    assert [line["tokens"] for line in run.metrics() if line["event"] != "train"] == [39, 39]
    assert_same_run(run, reference)
    ours, theirs = gradient(run), gradient(reference)
    assert np.linalg.norm(theirs) > 1
    print(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    assert np.linalg.norm(ours - theirs) < 1e-5 * np.linalg.norm(theirs)


def test_a_batch_with_nothing_to_learn_changes_nothing(new_run, tmp_path):
    run = new_run(**ONE_GRADIENT | rows_with(tmp_path, [0]), z_loss=0.1)
    printed = run.train()
    assert "are masked" in printed and "nan" not in printed.replace(str(tmp_path), "")
    assert [line["loss"] for line in run.metrics()] == [0, 0, 0]
    assert run.metrics("test")[0]["tokens"] == 0 and not gradient(run).any()


def test_eod_mask_loss_leaves_out_what_follows_each_end(new_run):
    run = new_run(eod_mask_loss=True, train_iters=1, eval_iters=1, train_batch_size=64)
    run.train()
    inputs = np.array(run.batch(1, "test"))[:, :-1]
    assert run.metrics("test")[0]["tokens"] == np.count_nonzero(inputs) < inputs.size


def test_a_run_counted_in_epochs_follows_its_schedule_and_resumes(new_run):
    keys = {"train_iters": None, "train_epochs": 2, "train_batch_size": 32, "split": "2,9,9"}
    whole, resumed = new_run(**keys), new_run(**keys)
    printed = whole.train()
    steps = len(whole.curve())
    assert f"{steps} steps make 1." in printed
    assert whole.batch(1) == whole.batch(steps // 2 + 1) != whole.batch(2)
    by_steps = new_run(train_iters=steps, eval_iters=0)
    by_steps.train()
    assert whole.curve("lr").tolist() == by_steps.curve("lr").tolist()
    resumed.train(exit_interval=steps // 2 + 1)
    assert "warning" not in resumed.train()
    assert_same_bits(whole, resumed)
