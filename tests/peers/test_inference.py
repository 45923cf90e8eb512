"""Real GPT-2's samples and task scores, against transformers and the harness's published rules."""

import math
import statistics

import numpy as np
import pytest
import torch
from inference import evaluate, generate, write_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "openai-community/gpt2"
LENGTH = 24
QUESTIONS = [
    ("The capital of France is", ["Paris", "a large city", "Rome"], 0),
    ("Question: What do bees make?\nAnswer: \n", ["honey", "steel"], 0),
    ("", ["Once upon a time", "time a upon Once"], 0),
    ("She ordered a\u00a0", ["crème brûlée", "tea", "zebra"], 0),
    ("The quick brown fox jumps over the lazy dog. " * 4 + "The", ["quick brown fox", "cat"], 1),
    ("Water freezes at a temperature of", ["cats", "approximately thirty-two degrees"], 1),
]
PASSAGES = [
    "He was the president of the United States",
    "one two three four five six " * 5 + "one two",
    "Her favourite animal was the axolotl",
    "I read about  Sherlock\nHolmes",
    "Hello",
]


@pytest.fixture(scope="module")
def gpt2():
    return AutoModelForCausalLM.from_pretrained(NAME).eval(), AutoTokenizer.from_pretrained(NAME)


def test_fifty_greedy_tokens_are_transformers(gpt2, tmp_path):
    model, tokenizer = gpt2
    prompt = "In a shocking finding, scientists discovered"
    inputs = tokenizer(prompt, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=50, do_sample=False)[0, -50:]
    sample, _ = generate(
        f"hf:{NAME}", tmp_path, [prompt, "Beside it"], maximum_tokens=50, return_logits=False
    )
    assert (sample["text"], sample["length"]) == (tokenizer.decode(expected), 50)


@torch.no_grad()
def score(gpt2, context, continuation):
    """The continuation's log-likelihood, and whether it is the greedy one."""
    model, tokenizer = gpt2
    known = tokenizer.encode(context.rstrip())
    scored = tokenizer.encode(context + continuation)[len(known) :]
    ids = torch.tensor(((known or [tokenizer.bos_token_id]) + scored)[-LENGTH - 1 :])
    logits = model(ids[None, :-1], logits_to_keep=len(scored)).logits[0].log_softmax(-1)
    return logits[range(len(scored)), scored].sum().item(), logits.argmax(-1).tolist() == scored


def test_tasks_are_scored_as_the_harness_scores_them(gpt2, tmp_path):
    lines = [dict(zip(("context", "choices", "answer"), row, strict=True)) for row in QUESTIONS]
    results = evaluate(
        *("--load", f"hf:{NAME}", "--task", write_lines(tmp_path / "quiz.jsonl", lines)),
        *("--task", write_lines(tmp_path / "words.jsonl", [{"text": text} for text in PASSAGES])),
        seq_length=LENGTH,
        inference_batch_size=4,
    )["results"]

    quiz, right, right_by_length = results["quiz"], [], []
    for (context, choices, answer), ours in zip(QUESTIONS, quiz["log_likelihoods"], strict=True):
        theirs = np.array([score(gpt2, context, " " + choice)[0] for choice in choices])
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        right.append(int(theirs.argmax() == answer))
        right_by_length.append(int((theirs / [*map(len, choices)]).argmax() == answer))
    assert quiz["acc"] == statistics.mean(right) != statistics.mean(right_by_length)
    assert quiz["acc_norm"] == statistics.mean(right_by_length)
    assert quiz["acc_stderr"] == pytest.approx(statistics.stdev(right) / math.sqrt(len(right)))

    splits = [text.rpartition(" ") for text in PASSAGES]
    sums, greedy = zip(*(score(gpt2, head, " " + word) for head, _, word in splits), strict=True)
    assert 0 < results["words"]["acc"] == statistics.mean(greedy) < 1
    assert results["words"]["perplexity"] == pytest.approx(math.exp(-np.mean(sums)), rel=1e-4)
