"""The safetensors library reads the files that we write, and we read those that it writes."""

import json

import numpy as np
from checkpoint.handmade import checksum, random_tensors, write_checkpoint
from harness import ROOT, neox
from safetensors.numpy import load_file, save_file


def test_the_library_reads_a_trained_checkpoint(tmp_path):
    flags = ["--tokenizer-type", "CharLevelTokenizer", "--output-prefix", tmp_path / "corpus"]
    neox("preprocess_data", "--input", ROOT / "docs" / "checkpoints.md", *flags)
    config = {
        "num_layers": 1,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "seq_length": 8,
        "max_position_embeddings": 8,
        "tokenizer_type": "CharLevelTokenizer",
        "data_path": str(tmp_path / "corpus_text_document"),
        "split": "1,0,0",
        "eval_iters": 0,
        "train_iters": 2,
        "train_micro_batch_size_per_gpu": 2,
        "optimizer": {"type": "Adam", "params": {"lr": 0.001}},
        "save": str(tmp_path / "save"),
        "checkpoint_factor": 2,
    }
    (tmp_path / "run.json").write_text(json.dumps(config))
    neox("train", tmp_path / "run.json", cwd=tmp_path)

    folder = tmp_path / "save" / "global_step2"
    files = {path.name: load_file(path) for path in folder.glob("*.safetensors")}
    tensors = json.loads((folder / "manifest.json").read_text())["tensors"]
    assert len(files["optimizer.safetensors"]) == 2 * len(files["weights.safetensors"])
    assert len(tensors) == 3 * len(files["weights.safetensors"]) > 0
    for tensor in tensors.values():
        (piece,) = tensor["pieces"]
        array = files[piece["file"]][piece["key"]]
        assert (array.dtype, list(array.shape)) == (np.float32, tensor["shape"])
        assert piece["checksums"] == [checksum(array.tobytes())]


def test_we_read_what_the_library_writes(tmp_path):
    tensors = random_tensors({"z": (3, 5), "a": (7,)})
    folder = write_checkpoint(tmp_path, tensors)
    save_file(tensors, folder / "weights-0.safetensors", metadata={"format": "np"})
    assert "all match" in neox("inspect_checkpoint", folder, "--verify").stdout
