"""The cache, batching and the layout of ranks change no text and no score."""

import pytest
from inference import (
    SAMPLED,
    assert_same_samples,
    assert_same_scores,
    evaluate,
    generate,
    toy_task,
)
from layouts import layout


def test_the_cache_agrees_with_recomputing(any_model, tmp_path):
    keys = SAMPLED | {"maximum_tokens": 20}
    recomputed = generate(any_model.save, tmp_path, recompute=True, **keys)
    assert_same_samples(
        generate(any_model.save, tmp_path, inference_batch_size=3, **keys), recomputed
    )
    task = ("--load", any_model.save, "--task", toy_task(tmp_path))
    assert_same_scores(evaluate(*task, inference_batch_size=2), evaluate(*task, recompute=True))


def test_eval_repeats_the_losses_that_training_ended_with(any_model):
    report = evaluate(any_model.config)
    for split in ("validation", "test"):
        logged = any_model.metrics(split)[-1]
        assert [report[split][key] for key in ("loss", "samples", "tokens")] == [
            logged[key] for key in ("loss", "samples", "tokens")
        ]


def test_texts_longer_than_a_pass_are_read_in_pieces(trained, tmp_path):
    save, keys = trained("untied").save, {"seq_length": 700, "max_position_embeddings": 700}
    prompts = ["tao " * 150, "tao " * 100 + "n", "e"]
    assert_same_samples(
        generate(save, tmp_path, prompts, maximum_tokens=3, inference_batch_size=2, **keys),
        generate(save, tmp_path, prompts, maximum_tokens=3, recompute=True, **keys),
    )
    task = tmp_path / "toy.jsonl"
    task.write_text(f'{{"context": "{"no " * 180}", "choices": ["{"ht" * 70}", "a"], "gold": 0}}')
    task = ("--load", save, "--task", task)
    assert_same_scores(evaluate(*task, **keys), evaluate(*task, recompute=True, **keys))


def test_a_sample_depends_on_its_prompt_and_the_seed_alone(trained, tmp_path):
    def texts(prompts, **keys):
        samples = generate(trained("tied").save, tmp_path, prompts, **SAMPLED | keys)
        return [sample["text"] for sample in samples]

    first, other, second = texts(["the", "a", "the"])
    assert first != second
    assert texts(["a", "no", "the"], inference_batch_size=1)[::2] == [other, first]
    assert texts(["the"], seed=5) != [first]


@pytest.mark.parametrize(
    ("kind", "name", "recompute"),
    [
        ("llama", "tp2 pp2 chunks2 sp", False),
        ("opt", "tp2 dp2 zero3", False),
        ("tied", "pp2 dp2 zero2", True),
    ],
)
def test_every_layout_gives_what_one_process_does(
    trained, tmp_path, with_mpi, kind, name, recompute
):
    run, keys = trained(kind), layout(name) | {"inference_batch_size": 2, "recompute": recompute}
    assert_same_samples(
        generate(run.save, tmp_path, **SAMPLED | keys), generate(run.save, tmp_path, **SAMPLED)
    )
    task = (run.config, "--task", toy_task(tmp_path))
    assert_same_scores(evaluate(*task, **keys), evaluate(*task))
