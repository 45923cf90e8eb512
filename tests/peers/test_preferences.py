"""DPO, KTO and reward models against TRL's trainers, which tokenize the same records themselves."""

import json

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers
import trl
from harness import neox
from inference import write_lines
from peers.random_models import FROM_LOAD, build_model
from preferences import numbers_in, pairs, preference_run, unpair

STEPS, BATCH, RATE, LENGTH = 10, 4, 1e-3, 27
TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role[0] }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>a\n{% endif %}"
)
MEASURES = {
    "dpo": {"chosen_reward": "rewards/chosen", "margin": "rewards/margins"}
    | {"accuracy": "rewards/accuracies", "rejected_logp": "logps/rejected"},
    "kto": {"rejected_reward": "rewards/rejected", "margin": "rewards/margins", "kl": "kl"},
    "rm": {"margin": "margin", "accuracy": "accuracy"},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    core = tokenizers.ByteLevelBPETokenizer()
    texts = [text for record in pairs(40) for text in record.values()]
    specials = ["<end>", "<pad>", "<turn>", "<s>"]
    core.train_from_iterator(texts, 330, special_tokens=specials, show_progress=False)
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 3)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core._tokenizer, eos_token="<end>", pad_token="<pad>", bos_token="<s>"
    )
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    keys = {"intermediate_size": 64, "pad_token_id": 1, "bos_token_id": 3}
    build_model("llama", keys).save_pretrained(folder)
    return folder


def as_chat(record):
    roles = dict.fromkeys(["chosen", "rejected", "completion"], "assistant") | {"prompt": "user"}
    return {
        key: [{"role": roles[key], "content": value}] if key in roles else value
        for key, value in record.items()
    }


def without_prompt(record):
    return {side: record["prompt"] + record[side] for side in ("chosen", "rejected")}


def start(folder, base, objective, records, **changes):
    keys = FROM_LOAD | {"load": base, "tokenizer_type": None, "split": "1,0,0"}
    keys |= {"train_iters": STEPS, "train_batch_size": BATCH, "train_micro_batch_size_per_gpu": 1}
    keys |= {"optimizer": {"type": "Adam", "params": {"lr": RATE}}, "weight_decay": 0}
    run = preference_run(folder, objective, records, **(keys | {"extra_save_iters": [0]} | changes))
    return run, run.train()


def follow(run, objective, records, model, **settings):
    """Has TRL train on the run's batches. Returns its log of each step."""
    order = [number for step in range(1, STEPS + 1) for number in numbers_in(run, step)]
    if objective == "kto":  # undoes its shuffle
        places = datasets.Dataset.from_dict({"place": range(len(order))}).shuffle(seed=42)["place"]
        order = [order[i] for i in np.argsort(places)]
    name = {"dpo": "DPO", "kto": "KTO", "rm": "Reward"}[objective]
    arguments = getattr(trl, f"{name}Config")(
        output_dir=run.folder / "trl",
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        train_sampling_strategy="sequential",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_length=run.keys["seq_length"] + 1,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        bf16=False,
        # Adam magnifies the rounding of tiny gradients: in fp32, TRL strays further than neox does.
        model_init_kwargs={"dtype": torch.float64},
        **settings,
    )
    dataset = datasets.Dataset.from_list([records[number] for number in order])
    trainer = getattr(trl, f"{name}Trainer")(str(model), args=arguments, train_dataset=dataset)
    trainer.train()
    return trainer.state.log_history[:STEPS]


def assert_follows(run, logs, objective):
    losses, norms = (np.array([log[key] for log in logs]) for key in ("loss", "grad_norm"))
    print(
        f"\n{objective}: relative errors: loss {np.abs(run.curve() / losses - 1).max():.1e}", end=""
    )
    print(f", gradient norm {np.abs(run.curve('grad_norm') / norms - 1).max():.1e}")
    assert np.ptp(losses) > 0.05
    np.testing.assert_allclose(run.curve(), losses, rtol=1e-4)
    np.testing.assert_allclose(run.curve("grad_norm"), norms, rtol=1e-3)
    for ours, theirs in MEASURES[objective].items():
        measured = [line.get(ours, np.nan) for line in run.metrics("train")]
        expected = [log.get(theirs, np.nan) for log in logs]
        # At step 1 every reward is 0 but for rounding, which then decides TRL's accuracy.
        np.testing.assert_allclose(measured[1:], expected[1:], rtol=1e-4, atol=1e-4, err_msg=ours)


def with_prompt_twice(record):
    """As UltraFeedback has it."""
    return without_prompt(as_chat(record)) | {"prompt": record["prompt"]}


def test_a_repeated_prompt_is_read_once_and_a_side_needs_a_reply(base, tmp_path):
    plain, _ = start(tmp_path / "plain", base, "dpo", [*map(as_chat, pairs(9))], train_iters=1)
    records = [*map(with_prompt_twice, pairs(9))]
    twice, _ = start(tmp_path / "twice", base, "dpo", records, train_iters=1)
    assert twice.batch(1) == plain.batch(1)
    del records[3]["rejected"][-1]
    write_lines(twice.keys["data_path"], records)
    assert 'data.jsonl:4: "rejected" has no reply' in twice.train(status=2)


FORMS = {
    "text": lambda record: record,
    "text without a prompt": without_prompt,
    "chat": as_chat,
    "chat without a prompt": lambda record: without_prompt(as_chat(record)),
}


@pytest.mark.parametrize("form", FORMS)
def test_dpo_follows_trl(base, tmp_path, form):
    records = [*map(FORMS[form], pairs(30))]
    run, printed = start(tmp_path, base, "dpo", records, dpo_beta=0.2, seq_length=LENGTH)
    assert "cut short" in printed
    assert_follows(run, follow(run, "dpo", records, base, beta=0.2), "dpo")


@pytest.mark.parametrize("form", ["text", "chat"])
def test_kto_follows_trl(base, tmp_path, form):
    records = [*map(FORMS[form], unpair(pairs(30)))]
    run, _ = start(tmp_path, base, "kto", records, kto_undesirable_weight=1.5, seq_length=LENGTH)
    assert run.curve("kl").max() > 1
    assert_follows(run, follow(run, "kto", records, base, undesirable_weight=1.5), "kto")


@pytest.mark.parametrize("form", ["text", "chat without a prompt"])
def test_a_reward_model_follows_trl_and_exports_its_scores(base, tmp_path, form):
    records = [*map(FORMS[form], pairs(30))]
    run, _ = start(tmp_path, base, "rm", records, split="26,4,0", eval_iters=1, seq_length=63)
    neox("export", run.save / "global_step0", tmp_path / "first")
    assert_follows(run, follow(run, "rm", records, tmp_path / "first"), "rm")

    last = tmp_path / "last"
    neox("export", run.save, last)
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        last, output_loading_info=True
    )
    assert not any(report.values())
    assert json.loads((last / "config.json").read_text())["architectures"] == [type(model).__name__]
    tokenizer = transformers.AutoTokenizer.from_pretrained(last)
    held_out = [records[number] for number in numbers_in(run, 4, "valid")]  # the 4th validation
    for side in ("chosen", "rejected"):
        if form == "text":
            texts = [record["prompt"] + record[side] + "<end>" for record in held_out]
            inputs = tokenizer(texts, padding=True, return_tensors="pt")
        else:
            chats = [record[side] for record in held_out]
            inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        with torch.no_grad():
            score = model(**inputs).logits.mean().item()
        assert run.metrics("validation")[-1][f"{side}_reward"] == pytest.approx(score, abs=1e-5)
