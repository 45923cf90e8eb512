"""Masked losses against PyTorch's ignore_index, with labels that are worked out here."""

import numpy as np
import pytest
import torch
import transformers
from data.files import write_dataset
from harness import neox


def test_labels_and_eod_mask_loss_match_ignore_index(new_run, tmp_path):
    generator = np.random.default_rng(2)
    documents = [np.append(generator.integers(1, 99, i % 30 + 1), 0) for i in range(90)]
    labels = [np.where(document % 3 == 1, -100, document) for document in documents]
    run = new_run(
        data_path=write_dataset(tmp_path / "text", documents),
        label_data_path=write_dataset(tmp_path / "labels", labels, "int32"),
        pack_impl="pack_until_overflow",
        eod_mask_loss=True,
        train_micro_batch_size_per_gpu=1,
        train_iters=1,
        extra_save_iters=[0],
    )
    run.train()
    neox("export", run.save / "global_step0", tmp_path / "export")
    model = transformers.GPTNeoXForCausalLM.from_pretrained(tmp_path / "export")

    # Padding is more of the id that ends a document, so the one rule masks it too.
    samples = torch.tensor(run.batch(1))
    inputs, targets = samples[:, :-1], samples[:, 1:]
    targets = targets.masked_fill((targets % 3 == 1) | (inputs == 0), -100)
    loss = torch.nn.functional.cross_entropy(model(inputs).logits.flatten(0, 1), targets.flatten())
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    assert run.curve()[0] == pytest.approx(loss.item(), rel=1e-5)
    assert run.curve("grad_norm")[0] == pytest.approx(norm.item(), rel=1e-4)
