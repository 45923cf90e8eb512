"""Times tokenizing from JSONL: neox, gigatoken, tiktoken and tokenizers, on the same cores.

Each run is a new process that reads the file, tokenizes it, and writes 16-bit ids with an
end-of-document id after each document. neox's time is its whole process. A peer's leaves out
starting Python and importing, and the slow peers' leaves out loading the tokenizer too. The row "in
memory" stops as soon as gigatoken returns, and writes nothing. Only neox writes an index
and waits for the disk.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from workloads import bench_parser
from workloads.gcide import read_gcide

PACKAGES = ["gigatoken", "tiktoken", "tokenizers"]
DOCUMENT_LENGTH = 4000  # characters, as is usual on the web
REPEATS = 6  # of the text in the long corpus, on which starting up no longer counts
SHORT_MEGABYTES = 40  # of the short corpus, on which it counts most
END_OF_TEXT = 50256
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
# The slow peers get one document in this many, so that the whole takes about a minute.
STRIDES = {"neox": 1, "gigatoken": 1, "gigatoken, in memory": 1, "tiktoken": 16, "tokenizers": 64}


def sources() -> Iterator[str]:
    """A dictionary, then the Python code of the installed libraries. No text is repeated."""
    yield read_gcide()
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        yield path.read_text("utf-8", errors="replace").replace("<|endoftext|>", "")


def make_lines(megabytes: int) -> list[bytes]:
    lines, size = [], 0
    for text in sources():
        for start in range(0, len(text), DOCUMENT_LENGTH):
            document = {"text": text[start : start + DOCUMENT_LENGTH]}
            lines.append(json.dumps(document, ensure_ascii=False).encode() + b"\n")
            size += len(lines[-1])
            if size > megabytes * 1e6:
                return lines
    return lines


def write_corpora(folder: Path, megabytes: int) -> None:
    lines = make_lines(megabytes)
    for stride in set(STRIDES.values()):
        (folder / f"{stride}.jsonl").write_bytes(b"".join(lines[::stride]))
    with (folder / "long.jsonl").open("wb") as long:
        long.writelines(lines * REPEATS)


Encode = Callable[[Path, int], Any]  # from a corpus and a number of workers to all the ids


def read_texts(corpus: Path) -> list[str]:
    with corpus.open("rb") as lines:
        return [json.loads(line)["text"] for line in lines]


def join(documents: list[Any]) -> Any:
    parts = [part for ids in documents for part in (ids, [END_OF_TEXT])]
    return np.concatenate(parts, dtype="uint16", casting="unsafe")


def prepare_gigatoken(tokenizer_json: Path, writes: bool = True) -> Encode:
    gigatoken, awkward = map(importlib.import_module, ("gigatoken", "awkward"))

    def encode(corpus: Path, workers: int) -> Any:
        tokenizer = gigatoken.Tokenizer(str(tokenizer_json))
        documents = tokenizer.encode_files(
            gigatoken.JsonlFileSource([corpus]), parallel=workers > 1
        )
        if not writes:
            return np.zeros(0)
        ids = awkward.to_numpy(awkward.flatten(documents))
        return join(np.split(ids, np.cumsum(awkward.to_numpy(awkward.num(documents)))[:-1]))

    return encode


def prepare_tiktoken(tokenizer_json: Path) -> Encode:
    tiktoken, load = map(importlib.import_module, ("tiktoken", "tiktoken.load"))
    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    files = (str(tokenizer_json.with_name(name)) for name in ("merges.txt", "vocab.json"))
    ranks = load.data_gym_to_mergeable_bpe_ranks(*files)
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )

    def encode(corpus: Path, workers: int) -> Any:
        if workers == 1:
            return join(list(map(encoding.encode_to_numpy, read_texts(corpus))))
        with ThreadPoolExecutor(workers) as pool:
            return join(list(pool.map(encoding.encode_to_numpy, read_texts(corpus))))

    return encode


def prepare_tokenizers(tokenizer_json: Path) -> Encode:
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(tokenizer_json))
    return lambda corpus, _: join([e.ids for e in tokenizer.encode_batch_fast(read_texts(corpus))])


PEERS: dict[str, Callable[[Path], Encode]] = {
    "gigatoken": prepare_gigatoken,
    "gigatoken, in memory": partial(prepare_gigatoken, writes=False),
    "tiktoken": prepare_tiktoken,
    "tokenizers": prepare_tokenizers,
}


def be_peer(name: str, tokenizer_json: str, corpus: str, output: str, workers: str) -> None:
    encode = PEERS[name](Path(tokenizer_json))
    start, start_cpu = time.perf_counter(), time.process_time()
    encode(Path(corpus), int(workers)).tofile(output)
    print(json.dumps([time.perf_counter() - start, time.process_time() - start_cpu]))


@dataclass(frozen=True)
class Bench:
    neox: Path
    tokenizer_json: Path
    folder: Path

    def command(self, name: str, corpus: Path, workers: int) -> list[str]:
        if name != "neox":
            output = self.folder / f"{name}.bin"
            words = [sys.executable, __file__, "--peer", name, self.tokenizer_json, corpus, output]
            return [*map(str, words), str(workers)]
        words = [self.neox, "preprocess_data", "--input", corpus, "--append-eod"]
        words += ["--tokenizer-type", "HFTokenizer", "--vocab-file", self.tokenizer_json]
        return [*map(str, words), f"--output-prefix={self.folder}/neox", f"--workers={workers}"]

    def measure(self, name: str, stride: int | str, workers: int) -> list[float]:
        """MB a second, MB a second of CPU time, and peak MB."""
        corpus, log = self.folder / f"{stride}.jsonl", self.folder / "log"
        for earlier in self.folder.glob("neox_*" if name == "neox" else f"{name}.bin"):
            earlier.unlink()
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
        # GNU time, unlike this process, is too small to count toward its child's peak.
        command = ["taskset", "-c", cores, "time", "-f", "%U %S %M", "-o", str(log)]
        start = time.perf_counter()
        process = subprocess.run(
            command + self.command(name, corpus, workers),
            env=os.environ | {"RAYON_NUM_THREADS": str(workers)},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if process.returncode != 0:
            sys.exit(f"{name} failed:\n{process.stderr[-4000:]}")
        user, system, peak_kib = map(float, log.read_text().split())
        times = [seconds, user + system] if name == "neox" else json.loads(process.stdout)
        return [
            *(corpus.stat().st_size / 1e6 / max(each, 0.01) for each in times),
            peak_kib / 976.6,
        ]

    def check_ids(self, name: str) -> None:
        """Of the latest runs."""
        ours = (self.folder / "neox_text_document.bin").read_bytes()
        if ours != (self.folder / f"{name}.bin").read_bytes():
            sys.exit(f"neox and {name} give different ids")


def compare(bench: Bench, rounds: int) -> None:
    worker_counts = [1, 2][: len(os.sched_getaffinity(0))]
    runs: dict[tuple[str, int], list[list[float]]] = {}
    for _ in range(rounds):
        for name, stride in STRIDES.items():
            for workers in worker_counts:
                runs.setdefault((name, workers), []).append(bench.measure(name, stride, workers))
    for name in PACKAGES:
        bench.measure("neox", STRIDES[name], 1)
        bench.check_ids(name)
    results = {key: list(map(statistics.median, zip(*runs[key], strict=True))) for key in runs}
    print(
        f"{'':20}{'workers':>8}{'MB/s':>9}{'MB/CPU s':>10}{'peak MB':>9}{'x tiktoken':>12}", end=""
    )
    print(f"{'x one worker':>14}")
    for (name, workers), (speed, cpu_speed, peak) in results.items():
        label = f"{name} {version(name)}" if name in PACKAGES else name
        print(f"{label:20}{workers:8}{speed:9.1f}{cpu_speed:10.1f}{peak:9.0f}", end="")
        print(f"{speed / results['tiktoken', workers][0]:12.1f}{speed / results[name, 1][0]:14.2f}")
    print("All give the same ids.")


def compare_workers(bench: Bench, rounds: int) -> None:
    pairs = [[bench.measure("neox", "long", count)[0] for count in (1, 2)] for _ in range(rounds)]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    print(f"neox on that text {REPEATS} times over: {one:.0f} MB/s with one worker, ", end="")
    print(f"{two:.0f} with two, {two / one:.2f}x")


def compare_short(bench: Bench, rounds: int) -> None:
    (bench.folder / "short.jsonl").write_bytes(b"".join(make_lines(SHORT_MEGABYTES)))
    names = ["neox", "gigatoken", "gigatoken, in memory"]
    runs = np.array([[bench.measure(name, "short", 1) for name in names] for _ in range(rounds)])
    bench.check_ids("gigatoken")
    print(f"\nGPT-2's tokenizer on {SHORT_MEGABYTES} MB of JSONL and one core, loading included")
    print(f"{'':20}{'MB/s':>9}{'MB/CPU s':>10}{'peak MB':>9}{'neox: speed':>13}{'by CPU time':>13}")
    medians, ratios = np.median(runs, axis=0), np.median(runs[:, :1] / runs, axis=0)
    for name, (speed, cpu_speed, peak), ratio in zip(names, medians, ratios, strict=True):
        figures = f"{speed:9.1f}{cpu_speed:10.1f}{peak:9.0f}"
        print(f"{name:20}{figures}{ratio[0]:12.2f}x{ratio[1]:12.2f}x")


def main() -> None:
    parser = bench_parser(__doc__, rounds=5)
    parser.add_argument("--megabytes", type=int, default=160)
    parser.add_argument("--short", action="store_true", help="only the short corpus, on one core")
    parser.add_argument("--peer", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        be_peer(*arguments.peer)
        return
    download = importlib.import_module("huggingface_hub").hf_hub_download
    names = ("tokenizer.json", "vocab.json", "merges.txt")
    tokenizer_json = Path([download("openai-community/gpt2", name) for name in names][0])
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.build / "neox", tokenizer_json, Path(folder))
        compare_short(bench, arguments.rounds)
        if arguments.short:
            return
        write_corpora(Path(folder), arguments.megabytes)
        size = (Path(folder) / "1.jsonl").stat().st_size
        print(f"\nGPT-2's tokenizer on {size / 1e6:.0f} MB of JSONL: a dictionary, and Python code")
        compare(bench, arguments.rounds)
        compare_workers(bench, arguments.rounds)


if __name__ == "__main__":
    main()
