"""Times greedy generation from GPT-2 on the CPU: neox and transformers, in alternation."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cpu import processor_name
from workloads import bench_parser

NAME = "openai-community/gpt2"
TOKENS = 50
PROMPTS = [
    "In a shocking finding, scientists discovered",
    "The history of the printing press begins",
    "To make a good loaf of bread, you need",
    "The committee met on Tuesday to discuss the",
    "A compiler translates a program written in",
    "Far to the north, beyond the mountains,",
    "The price of oil fell sharply after the",
    "She opened the letter and began to read:",
]

Timing = tuple[list[str], float]  # the continuations, and the seconds that they took


def run_neox(neox: Path, prompts: list[str]) -> Timing:
    """All of the prompts start together, so the slowest sample's time is that of the batch."""
    with tempfile.NamedTemporaryFile("r") as file:
        command = [str(neox), "generate", f"--load=hf:{NAME}", "--set=device=cpu", "-o", file.name]
        command += [f"--maximum-tokens={TOKENS}", *(f"--prompt={prompt}" for prompt in prompts)]
        subprocess.run(command, check=True, capture_output=True)
        samples = [json.loads(line) for line in file]
    return [row["text"] for row in samples], max(row["duration_seconds"] for row in samples)


def run_transformers(model: Any, tokenizer: Any, prompts: list[str], tokens: int) -> Timing:
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    started = time.perf_counter()
    ids = model.generate(
        **inputs, max_new_tokens=tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id
    )
    seconds = time.perf_counter() - started
    return tokenizer.batch_decode(ids[:, -tokens:], skip_special_tokens=True), seconds


def compare(neox: Path, model: Any, tokenizer: Any, prompts: list[str], rounds: int) -> None:
    run_transformers(model, tokenizer, prompts, 2)  # to warm it up, which neox does without
    pairs = [
        (run_neox(neox, prompts), run_transformers(model, tokenizer, prompts, TOKENS))
        for _ in range(rounds)
    ]
    if any(ours[0] != theirs[0] for ours, theirs in pairs):
        raise SystemExit(f"the continuations differ: {pairs}")
    ours_rate, their_rate = (
        len(prompts) * TOKENS / statistics.median(pair[side][1] for pair in pairs)
        for side in range(2)
    )
    print(f"{len(prompts):7}{ours_rate:10.1f}{their_rate:14.1f}{ours_rate / their_rate:9.2f}x")


def main() -> None:
    arguments = bench_parser(__doc__, rounds=3).parse_args()

    threads = os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    import transformers  # after the threads are set

    model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    print(f"\n{NAME}, {TOKENS} greedy tokens, the same from both; {processor_name()}")
    print(f"transformers {version('transformers')}, fp32, {threads} threads, loading left out")
    print(f"tokens/s, medians of {arguments.rounds} rounds")
    print(f"{'prompts':>7}{'neox':>10}{'transformers':>14}{'ratio':>10}")
    for count in (1, len(PROMPTS)):
        compare(arguments.build / "neox", model, tokenizer, PROMPTS[:count], arguments.rounds)


if __name__ == "__main__":
    main()
