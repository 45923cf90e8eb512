"""Times an epoch of fine-tuning on chats, in full and with LoRA: neox and TRL, in alternation."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from cpu import alternate, processor_name
from transformers import AutoTokenizer
from workloads import Measurement, bench_parser, read_metrics, run_for_peak_memory
from workloads.gcide import entries, read_gcide

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, BATCH = 1024, 1


def write_chats(path: Path, count: int) -> int:
    """Questions on a dictionary's entries. Returns the tokens of the answers, with their ends."""
    texts = [" ".join(entry.split()) for entry in entries(read_gcide(characters=1 << 21))]
    texts = [text for text in texts if 200 < len(text) < 500][-count:]
    with path.open("w") as file:
        for text in texts:
            question = {"role": "user", "content": f"What does {text.split()[0]} mean?"}
            answer = {"role": "assistant", "content": text}
            print(json.dumps({"prompt": [question], "completion": [answer]}), file=file)
    return sum(len(ids) + 1 for ids in AutoTokenizer.from_pretrained(MODEL)(texts)["input_ids"])


def epoch_seconds(steps: list[float]) -> float:
    """The first step warms up, and counts as a typical one."""
    return statistics.median(steps[1:]) + sum(steps[1:])


def write_run(folder: Path, chats: Path, rank: int, precision: str) -> Path:
    keys: dict[str, object] = {"load": f"hf:{MODEL}", "finetune": True}
    keys |= {"data_path": str(chats), "split": "1,0,0"}
    keys |= {"seq_length": LENGTH, "train_batch_size": BATCH, "train_epochs": 1}
    keys |= {"train_micro_batch_size_per_gpu": BATCH, "lora": {"r": rank}}
    keys |= {"eval_iters": 0, "device": "cpu", "precision": precision, "log_dir": str(folder)}
    (folder / "run.json").write_text(json.dumps(keys))
    return folder / "run.json"


def uses_bf16(neox: Path, chats: Path) -> bool:
    subprocess.check_output([neox, "inspect_checkpoint", f"hf:{MODEL}"])  # plan fetches nothing
    config = write_run(chats.parent, chats, 0, "bfloat16")
    plan = json.loads(subprocess.check_output([neox, "plan", config, "--json"]))
    return bool(plan["precision"] == "bfloat16")


def run_neox(neox: Path, chats: Path, trained: int, rank: int, precision: str) -> Measurement:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = write_run(folder, chats, rank, precision)
        peak = run_for_peak_memory([str(neox), "train", str(config)], folder / "log")
        steps = [BATCH * LENGTH / step["tokens_per_sec"] for step in read_metrics(folder)]
    return Measurement(trained / epoch_seconds(steps), peak)


def run_trl(chats: Path, trained: int, rank: int, *flags: str) -> Measurement:
    result = chats.with_name("trl.json")
    command = [sys.executable, "-m", "workloads.trl_peer", MODEL, str(chats), str(result)]
    command += [f"--length={LENGTH}", f"--batch={BATCH}", f"--lora={rank}", *flags]
    peak = run_for_peak_memory(command, chats.with_name("log"))
    return Measurement(trained / epoch_seconds(json.loads(result.read_text())), peak)


def compare(neox: Path, chats: Path, trained: int, rank: int, rounds: int) -> None:
    print(f"\n{f'LoRA of rank {rank}' if rank else 'All weights'}", flush=True)
    contenders: dict[str, Callable[[], Measurement]] = {
        "neox, fp32": partial(run_neox, neox, chats, trained, rank, "fp32"),
        "TRL, fp32": partial(run_trl, chats, trained, rank),
    }
    if uses_bf16(neox, chats):
        contenders["neox, bf16"] = partial(run_neox, neox, chats, trained, rank, "bfloat16")
        contenders["TRL, bf16"] = partial(run_trl, chats, trained, rank, "--bf16")
    results = alternate(contenders, rounds)
    print(f"{'':12}{'trained tokens/s':>18}{'peak memory':>14}{'neox: speed':>14}{'memory':>8}")
    for name, result in results.items():
        ours = results[name.replace("TRL", "neox")]
        speed = ours.tokens_per_second / result.tokens_per_second
        memory = ours.peak_bytes / result.peak_bytes
        figures = f"{result.tokens_per_second:18,.0f}{result.peak_bytes / 1e9:11.2f} GB"
        print(f"{name:12}{figures}{speed:13.2f}x{memory:7.2f}x")


def main() -> None:
    parser = bench_parser(__doc__, rounds=1)
    parser.add_argument("--chats", type=int, default=40)
    arguments = parser.parse_args()
    print(f"\n{processor_name()}; TRL {version('trl')}, PyTorch {version('torch')}")
    with tempfile.TemporaryDirectory() as folder:
        chats = Path(folder) / "chats.jsonl"
        trained = write_chats(chats, arguments.chats)
        print(f"{MODEL}: {arguments.chats} chats, with {trained:,} trained tokens")
        for rank in (0, 16):
            compare(arguments.build / "neox", chats, trained, rank, arguments.rounds)


if __name__ == "__main__":
    main()
