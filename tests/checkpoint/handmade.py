"""Checkpoints written from docs/checkpoints.md alone, sharing no code with the executable."""

import ctypes
import ctypes.util
import json
import struct
from collections import defaultdict
from itertools import pairwise

import numpy as np

BLOCK_BYTES = 4 << 20
OPENING = b'{\n "checksum": "'

xxh64 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH64
xxh64.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
xxh64.restype = ctypes.c_uint64


def checksum(data):
    return f"{xxh64(data, len(data), 0):016x}"


def write_manifest(folder, manifest):
    members = {key: value for key, value in manifest.items() if key != "checksum"}
    body = ('", ' + json.dumps(members)[1:]).encode()
    (folder / "manifest.json").write_bytes(OPENING + checksum(body).encode() + body)


def pack_safetensors(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def unpack_safetensors(path):
    contents = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", contents)[0]
    return json.loads(contents[8:end]), contents[end:]


def write_safetensors(path, arrays):
    header, data = {}, b""
    for key, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[key] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    path.write_bytes(pack_safetensors(header, data))


def spans(length, parts):
    return pairwise(sorted({length * i // parts for i in range(parts + 1)}))


def cut(array, axis, slices, ranges):
    """Yields each piece's slice, range and values, as tensor parallelism and ZeRO would cut."""
    for along in spans(array.shape[axis], slices):
        flat = array.take(range(*along), axis).ravel()
        for run in spans(flat.size, ranges):
            yield along, run, flat[slice(*run)]


def write_checkpoint(save, tensors, step=7, axis=0, slices=1, ranges=1, **record):
    """Writes SAVE/global_stepN and SAVE/latest, and returns the former."""
    folder = save / f"global_step{step}"
    folder.mkdir(parents=True)
    files, described = defaultdict(dict), {}
    for name, array in tensors.items():
        entry = {"shape": array.shape, "axis": min(axis, array.ndim - 1), "pieces": []}
        kind = "optimizer" if name.startswith("optimizer.") else "weights"
        for rank, (along, run, values) in enumerate(cut(array, entry["axis"], slices, ranges)):
            file, data = f"{kind}-{rank}.safetensors", values.tobytes()
            files[file][name] = values
            sums = [checksum(data[i : i + BLOCK_BYTES]) for i in range(0, len(data), BLOCK_BYTES)]
            piece = {"file": file, "key": name, "slice": along, "range": run, "checksums": sums}
            entry["pieces"].append(piece)
        described[name] = entry
    for file, arrays in files.items():
        write_safetensors(folder / file, arrays)
    members = {"format_version": 1, "step": step, "config": {}, "trainer": {}, "tokenizer": None}
    write_manifest(folder, members | record | {"tensors": described})
    (save / "latest").write_text(folder.name)
    return folder


def flip_byte(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


def model_shapes(config):
    hidden, ffn = config["hidden_size"], config["ffn_hidden_size"]
    attention_bias = config.get("use_bias_in_attn_linear", True)
    mlp_bias = config.get("use_bias_in_mlp", True)
    embedding = (config["padded_vocab_size"], hidden)
    modules = {"word_embeddings": (embedding, False), "norm": ((hidden,), True)}
    if config["pos_emb"] == "learned":
        modules["position_embeddings"] = ((config["max_position_embeddings"], hidden), False)
    if config.get("no_weight_tying"):
        modules["final_linear"] = (embedding, False)
    for layer in range(config["num_layers"]):
        modules |= {
            f"layers.{layer}.input_layernorm": ((hidden,), True),
            f"layers.{layer}.attention.query_key_value": ((3 * hidden, hidden), attention_bias),
            f"layers.{layer}.attention.dense": ((hidden, hidden), attention_bias),
            f"layers.{layer}.post_attention_layernorm": ((hidden,), True),
            f"layers.{layer}.mlp.linear1": ((ffn, hidden), mlp_bias),
            f"layers.{layer}.mlp.linear2": ((hidden, ffn), mlp_bias),
        }
    weights = {f"{name}.weight": shape for name, (shape, _) in modules.items()}
    return weights | {f"{name}.bias": shape[:1] for name, (shape, bias) in modules.items() if bias}


def random_tensors(shapes):
    random = np.random.default_rng(0)
    return {name: 0.3 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def tiny_model(**changes):
    """A config and random weights for it."""
    config = {
        "num_layers": 2,
        "hidden_size": 16,
        "ffn_hidden_size": 24,
        "num_attention_heads": 2,
        "max_position_embeddings": 32,
        "padded_vocab_size": 512,
        "pos_emb": "rotary",
        "tokenizer_type": "CharLevelTokenizer",
    } | changes
    return config, random_tensors(model_shapes(config))


def write_model(save, config, weights, **options):
    tokenizer = {"type": "CharLevelTokenizer", "files": {}}
    return write_checkpoint(save, weights, config=config, tokenizer=tokenizer, **options)
