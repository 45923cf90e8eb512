"""What transformers reads from a model's folder, it reads from our export of a fine-tune too."""

import json
import shutil

import pytest
import torch
import transformers
from data.files import encode, gpt2_flags, output, preprocess
from harness import neox
from inference import generate
from peers import tokenizer_cases as cases
from peers.published import GPT2, PYTHIA, SMOLLM, published
from peers.test_import import FROM_LOAD, random_model, reload
from peers.tokenizer_cases import file_flags
from tokenizer.folders import added_token, write_folder
from training import Run
from transformers import AutoTokenizer, GenerationConfig

TEXTS = [f"Line {i}: <a> <b>  <pad><end> <tool>x<|im_end|>" * 3 for i in range(40)]
TUNING = FROM_LOAD | {"tokenizer_type": None, "seq_length": 8}
CONVERSATION = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]


def copy_published(name, folder):
    """Its files but for the weights."""
    return shutil.copytree(published(name), folder, ignore=shutil.ignore_patterns("*.safetensors"))


def add_model(folder, name, rows, **changes):
    """Random weights and their config.json, which keeps any token ids that the folder had."""
    path = folder / "config.json"
    config = json.loads(path.read_text()) if path.exists() else {}
    ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
    model = random_model(name, vocab_size=rows, **changes | ids)
    model.save_pretrained(folder / "weights")
    for file in ("config.json", "model.safetensors"):
        shutil.move(folder / "weights" / file, folder / file)
    return model


def fine_tune(tmp_path, folder):
    """Returns the export, after a resume, once the folder has gone."""
    ids = encode(tmp_path, TEXTS, file_flags("HFTokenizer", folder))
    run = Run(tmp_path / "run", output(tmp_path), load=folder, **TUNING | {"train_iters": 2})
    printed = run.train(exit_interval=1)
    shutil.rmtree(folder)
    run.train()
    neox("export", run.save, tmp_path / "export")
    return tmp_path / "export", ids, printed


def as_transformers_sees(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    names = ["special_tokens_map", "chat_template", "model_max_length", "padding_side"]
    seen = {name: getattr(tokenizer, name) for name in names}
    seen |= {"special": set(tokenizer.all_special_tokens), "added": tokenizer.get_added_vocab()}
    seen["ids"] = tokenizer(TEXTS)["input_ids"]
    if tokenizer.chat_template:
        seen["chat"] = tokenizer.apply_chat_template(CONVERSATION, tokenize=False)
    config = transformers.AutoConfig.from_pretrained(folder)
    seen["config"] = [getattr(config, f"{name}_token_id") for name in ("bos", "eos", "pad")]
    if (folder / "generation_config.json").exists():
        seen["generation"] = GenerationConfig.from_pretrained(folder).to_diff_dict()
    return seen


@pytest.mark.parametrize(
    "name, kind, rows",
    [
        (SMOLLM, "llama-tied", 49152),
        (PYTHIA, "gpt_neox", 50304),
        (GPT2, "gpt2", 50257),
    ],
    ids=["smollm2", "pythia", "gpt2"],
)
def test_a_published_folder_comes_out_as_it_went_in(tmp_path, name, kind, rows):
    folder = copy_published(name, tmp_path / "model")
    add_model(folder, kind, rows, hidden_size=16)
    before = as_transformers_sees(folder)
    export, ids, _ = fine_tune(tmp_path, folder)
    assert ids == before["ids"] and as_transformers_sees(export) == before


NAMED = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": None, "eos_token": "<end>"}
IDS = {"bos_token_id": None, "eos_token_id": 257, "pad_token_id": 256}
FOLDERS = {
    "listed tokens": {
        "tokenizer_config": NAMED
        | {
            "added_tokens_decoder": {
                "259": added_token("<b>", special=False),
                "258": added_token("<a>"),
                "257": added_token("<end>", rstrip=True),
            },
            "pad_token": "<pad>",
            "extra_special_tokens": {"tool_token": "<tool>"},
            "chat_template": [{"name": "default", "template": "é"}, {"name": "b", "template": "b"}],
            "padding_side": "left",
            "model_max_length": int(1e30),
        },
        "special_tokens_map": {"eos_token": "<a>", "unk_token": "<ignored>"},
        "generation_config": {"eos_token_id": [257, 30], "do_sample": True, "temperature": 0.6},
    },
    "older files": {
        "tokenizer_config": NAMED | {"eos_token": "<|endoftext|>", "chat_template": "outranked"},
        "special_tokens_map": {
            "eos_token": "<end>",
            "pad_token": added_token("<pad>", lstrip=True),
            "additional_special_tokens": ["<tool>"],
        },
        "added_tokens": {"<b>": 259, "<a>": 258},
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_every_file_counts_as_in_transformers(tmp_path, name):
    folder = write_folder(tmp_path / "model", added=["<end>"], config=IDS, **FOLDERS[name])
    if name == "older files":
        (folder / "chat_template.jinja").write_bytes(b"{{ messages[0].content }}\r\n!")
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text("tools")
    add_model(folder, "gpt_neox", 300)
    before = as_transformers_sees(folder)
    assert len(before["added"]) == 6 and len(before["chat_template"]) == 2
    export, ids, _ = fine_tune(tmp_path, folder)
    assert ids == before["ids"] and as_transformers_sees(export) == before


def test_a_processors_template_becomes_the_tokenizers(tmp_path):
    folder = write_folder(tmp_path / "model", chat_template={"chat_template": "old"})
    add_model(folder, "gpt_neox", 300)
    neox("export", folder, tmp_path / "export")
    assert AutoTokenizer.from_pretrained(tmp_path / "export").chat_template == "old"


@pytest.mark.parametrize("kind", ["gptj", "llama-tied"])
def test_an_added_token_gets_the_mean_row(tmp_path, kind):
    folder = write_folder(
        tmp_path / "model", tokenizer_config=NAMED | {"eos_token": "<|endoftext|>"}
    )
    model = add_model(folder, kind, 257, eos_token_id=256)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(folder)
    model.resize_token_embeddings(258, mean_resizing=False)
    with torch.no_grad():
        for parameter in model.parameters():
            if len(parameter) == 258:
                parameter[-1] = parameter[:-1].double().mean(0)
    prompt = tokenizer("a<tool>", return_tensors="pt").input_ids
    expected = model(prompt).logits.detach()
    before = generate(folder, tmp_path, ["a<tool>"], maximum_tokens=1)

    export, _, printed = fine_tune(tmp_path, folder)
    assert "grows from 257 to the 258 tokens" in printed
    assert torch.equal(reload(export)(prompt).logits, expected)
    for [sample] in (before, generate(export, tmp_path, ["a<tool>"], maximum_tokens=1)):
        assert sample["logits"][0] == pytest.approx(expected[0, -1].numpy(), abs=1e-4)


def test_smollm2_has_one_end_token_and_refuses_pythias_data(tmp_path):
    smol, pythia = (
        copy_published(SMOLLM, tmp_path / "smol"),
        copy_published(PYTHIA, tmp_path / "pythia"),
    )
    for flags in (
        file_flags("HFTokenizer", smol),
        file_flags("HFTokenizer", smol / "tokenizer.json"),
        gpt2_flags(smol),
    ):
        assert encode(tmp_path, ["a"], (*flags, "--append-eod"))[0][-1] == 2
    add_model(smol, "llama-tied", 49152, hidden_size=16)
    encode(tmp_path, TEXTS, file_flags("HFTokenizer", pythia))
    run = Run(tmp_path / "run", output(tmp_path), load=smol, **TUNING)
    assert "its ids mean other text" in run.train(status=2)
    printed = run.train(status=2, tokenizer_type="HFTokenizer", vocab_file=pythia)
    assert "mean other text than they did to the model" in printed


@pytest.mark.parametrize(
    "name, drops", [(PYTHIA, False), (SMOLLM, True)], ids=["pythia", "smollm2"]
)
def test_gpt2_files_may_lack_bytes(tmp_path, name, drops):
    from tokenizers import Tokenizer, models, pre_tokenizers

    Tokenizer.from_file(
        str(copy_published(name, tmp_path / "model") / "tokenizer.json")
    ).model.save(str(tmp_path))
    peer = Tokenizer(
        models.BPE.from_file(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    )
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    texts = ["a" + text for text in cases.random_texts(300)]
    assert encode(tmp_path, texts, gpt2_flags(tmp_path)) == [
        e.ids for e in peer.encode_batch(texts)
    ]
    stderr = preprocess(tmp_path, tmp_path / "texts.jsonl", *gpt2_flags(tmp_path)).stderr
    assert ("no token for these bytes" in stderr) == drops
