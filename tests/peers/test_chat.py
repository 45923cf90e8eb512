"""Chat templates, loss masks and `generate --chat`, against transformers and TRL's templates."""

import contextlib
import importlib.util
import json
import re
import subprocess
from pathlib import Path

import jinja2
import pytest
from data.files import output, preprocess, read_dataset
from harness import NEOX, neox
from inference import write_lines
from peers.published import SMOLLM, published
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

TEMPLATES = sorted(Path(importlib.util.find_spec("trl").origin).parent.rglob("*.jinja"))
MARKS = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(number, name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


PROPERTIES = {
    "city": {"type": "string", "description": 'A "city", <é> & more', "enum": ["Zürich", "Oslo"]},
    "days": {"type": "array", "items": {"type": "integer"}, "description": "Which"},
    "options": {"type": "object", "properties": {"exact": {"type": "boolean", "default": False}}},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "The forecast.\nIt's free", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
FIRST = call(1, "weather", city="Zürich", days=[1, 2.5, None], options={"exact": True})
PLAIN = [
    turn("user", " Question one {{ 1 + 1 }} 日本語?\n"),
    turn("assistant", "Answer one, it's \\ {% raw %}"),
    turn("user", "Question two"),
    turn("assistant", "<table> Answer two\n\nends. "),
]
RECORDS = [
    {"messages": PLAIN},
    {"messages": [turn("system", "System rules."), *PLAIN]},
    {"messages": [m | {"reasoning_content": "Hm."} if m in PLAIN[1::2] else m for m in PLAIN]},
    {"messages": [PLAIN[0], turn("assistant", "<think>\nHm.\n</think>\n\nAnswer"), *PLAIN[2:]]},
    {"messages": PLAIN, "chat_template_kwargs": {"enable_thinking": False}},
    {
        "messages": [
            turn("system", "System rules."),
            PLAIN[0],
            turn("assistant", "", tool_calls=[FIRST]),
            turn("tool", "Result one", tool_call_id=FIRST["id"], name="weather"),
            *PLAIN[1:],
        ],
        "tools": TOOLS,
    },
    {
        "messages": [
            PLAIN[0],
            turn("assistant", "Answer soon.", tool_calls=[FIRST, call(2, "weather", city="Oslo")]),
            turn("tool", "Result one", tool_call_id=FIRST["id"], name="weather"),
            turn("tool", '{"Result": 2}', tool_call_id="call00002", name="weather"),
            PLAIN[1],
        ],
        "tools": TOOLS,
    },
]


@pytest.fixture(scope="module")
def byte_tokenizer(tmp_path_factory):
    """A folder whose tokens are bytes, and whatever the templates write as special tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = (
        r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|</?(?:think|tool_call|assistant)>"
    )
    found = {token for path in TEMPLATES for token in re.findall(special, path.read_text())}
    tokenizer.add_special_tokens(sorted(found))
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    folder = tmp_path_factory.mktemp("tokenizer")
    wrapped.save_pretrained(folder)
    return folder, wrapped


def ours(folder, records, tokenizer, *flags, status=0):
    """Each conversation's ids and labels; or the message."""
    source = write_lines(folder / "chats.jsonl", records)
    flags = ("--chat", "--tokenizer-type=HFTokenizer", "--vocab-file", tokenizer, *flags)
    process = preprocess(folder, source, "--workers=1", "--cache-mb=0", *flags, status=status)
    if status:
        return process.stderr
    return read_dataset(output(folder)), read_dataset(output(folder, "label"))


def theirs(tokenizer, record, template=None):
    def apply(messages):
        return tokenizer.apply_chat_template(
            messages,
            tools=record.get("tools"),
            chat_template=template,
            return_assistant_tokens_mask=True,
            **record.get("chat_template_kwargs", {}),
        )

    # A vision model's template takes a message's content only as parts.
    with contextlib.suppress(jinja2.UndefinedError):
        result = apply(record["messages"])
        if "Answer" in tokenizer.decode(result["input_ids"]):
            return result
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in record["messages"]]
    return apply(parts)


def trained_texts(tokenizer, labels):
    runs = re.split(r"(?:-100 )+", "".join(f"{label} " for label in labels))
    return [tokenizer.decode(list(map(int, run.split()))) for run in runs if run]


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_each_of_trls_templates_gives_transformers_ids(path, byte_tokenizer, tmp_path):
    folder, tokenizer = byte_tokenizer
    template, records, expected = path.read_text(), [], []
    for record in RECORDS:
        try:
            expected.append(theirs(tokenizer, record, template))
            records.append(record)
        except (jinja2.TemplateError, TypeError):
            message = ours(tmp_path, [record], folder, "--chat-template", path, status=2)
            assert re.search(rf"chats.jsonl:1: .*{path.name}:\d+: ", message)
    assert records
    ids, labels = ours(tmp_path, records, folder, "--chat-template", path)
    assert tokenizer.batch_decode(ids) == [tokenizer.decode(e["input_ids"]) for e in expected]
    assert ids == [e["input_ids"] for e in expected]
    for one, result in zip(labels, expected, strict=True):
        if MARKS.search(template):
            assert [label >= 0 for label in one] == list(map(bool, result["assistant_masks"]))
        else:
            text = "".join(trained_texts(tokenizer, one))
            assert not re.search("Question|System|Result|forecast", text)
            assert text.count("Answer") == tokenizer.decode(result["input_ids"]).count("Answer")


FAMILIES = ["qwen2_5", "qwen3", "llama3", "llama3_1", "gemma", "gemma3", "phi4", "smollm2"]


@pytest.mark.parametrize("family", [*FAMILIES, "gptoss", "deepseekv3", "mistral", "lfm2"])
def test_the_turns_that_are_found_are_those_that_trl_marks(family, byte_tokenizer, tmp_path):
    folder, tokenizer = byte_tokenizer
    template = next(path for path in TEMPLATES if path.stem == f"{family}_training").read_text()
    unmarked = MARKS.sub(lambda m: f"{m[1]}if{'' if 'end' in m[1] else ' 1'}{m[2]}", template)
    (tmp_path / "unmarked.jinja").write_text(unmarked)
    records = [RECORDS[0], RECORDS[2]]
    _, labels = ours(tmp_path, records, folder, "--chat-template", tmp_path / "unmarked.jinja")
    for one, record in zip(labels, records, strict=True):
        result = theirs(tokenizer, record, template)
        pairs = zip(result["input_ids"], result["assistant_masks"], strict=True)
        marked = trained_texts(tokenizer, [id if mask else -100 for id, mask in pairs])
        assert trained_texts(tokenizer, one) == [text.rstrip() for text in marked]


def test_a_template_that_drops_earlier_thoughts(byte_tokenizer, tmp_path):
    folder, tokenizer = byte_tokenizer
    path = next(path for path in TEMPLATES if path.stem == "qwen3")
    _, [labels] = ours(tmp_path, [RECORDS[2]], folder, "--chat-template", path)
    assert trained_texts(tokenizer, labels) == [
        PLAIN[1]["content"] + "<|im_end|>",
        "<think>\nHm.\n</think>\n\n" + PLAIN[3]["content"] + "<|im_end|>",
    ]


def test_what_follows_the_end_of_the_last_turn_is_not_trained(byte_tokenizer, tmp_path):
    folder, tokenizer = byte_tokenizer
    path = next(path for path in TEMPLATES if path.stem == "phi3")
    [ids], [labels] = ours(tmp_path, [RECORDS[0]], folder, "--chat-template", path)
    assert tokenizer.decode(ids).endswith("<|end|>\n</s>")
    assert trained_texts(tokenizer, labels) == [m["content"] + "<|end|>" for m in PLAIN[1::2]]


def test_the_language_is_jinjas(byte_tokenizer, tmp_path):
    folder, tokenizer = byte_tokenizer
    cases = Path(__file__).with_name("jinja_cases.txt").read_text().split("\n---\n")
    record = {"messages": PLAIN[:2], "tools": TOOLS}
    for case in cases:
        (tmp_path / "t.jinja").write_text(case + "{{ messages[1].content }}")
        [ids], _ = ours(tmp_path, [record], folder, "--chat-template", tmp_path / "t.jinja")
        expected = theirs(tokenizer, record, case + "{{ messages[1].content }}")["input_ids"]
        assert tokenizer.decode(ids) == tokenizer.decode(expected), case


@pytest.fixture(scope="module")
def smollm():
    return published(SMOLLM, "model.safetensors")


def test_a_real_tokenizer_gives_the_ids_and_the_mask(smollm, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    marked = next(path for path in TEMPLATES if path.stem == "smollm2_training")
    awkward = {"messages": [turn("user", "a\n"), turn("assistant", "\n\n  Answer é\n"), *PLAIN]}
    records = [*RECORDS[:2], awkward]
    ids, labels = ours(tmp_path, records, smollm)
    assert ids == [theirs(tokenizer, record)["input_ids"] for record in records]
    assert trained_texts(tokenizer, labels[0]) == [m["content"] + "<|im_end|>" for m in PLAIN[1::2]]
    _, labels = ours(tmp_path, records, smollm, "--chat-template", marked)
    masks = [theirs(tokenizer, record, marked.read_text())["assistant_masks"] for record in records]
    assert [[int(label >= 0) for label in one] for one in labels] == masks


def test_a_conversation_is_transformers(smollm, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    model = AutoModelForCausalLM.from_pretrained(smollm, dtype="float32").eval()
    system, questions = (
        "Answer in one sentence.",
        ["What is the capital of France?", "And of Italy?"],
    )
    messages = [turn("system", system)]
    for question in questions:
        messages.append(turn("user", question))
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=24, do_sample=False)
        reply = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append(turn("assistant", reply))
    replies = [message["content"] for message in messages[2::2]]
    flags = ["generate", "--load", smollm, "--chat", "--system", system, "--maximum-tokens=24"]
    typed = "".join(question + "\n" for question in questions)
    process = subprocess.run([NEOX, *flags], input=typed, capture_output=True, text=True)
    assert process.stdout == "".join(reply + "\n" for reply in replies), process.stderr
    neox(*flags, "--prompt", questions[0], "-o", tmp_path / "out.jsonl")
    sample = json.loads((tmp_path / "out.jsonl").read_text())
    assert (sample["context"], sample["text"], sample["finished"]) == (
        questions[0],
        replies[0],
        True,
    )
