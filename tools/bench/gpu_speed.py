"""The stages of the GPU check that time neox and PyTorch, and their part of the report."""

import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from gpu_session import Session, parse_bytes
from markdown_text import code_block, table
from stages import FAILED, SKIPPED, Ended, Shell, Stage, require_success
from workloads import (
    NO_GPU_STATUS,
    Measurement,
    Workload,
    neox_config,
    neox_rate,
    peer_command,
    read_metrics,
    read_peer_result,
)

# Each batch is the largest to use, 32,768 tokens; a GPU with less memory gets a part of it.
on_gpu = partial(Workload, warmup_steps=3, timed_steps=10)
WORKLOADS = [
    on_gpu("GPT-2 124M", layers=12, width=768, heads=12, batch=32, length=1024, gpt2=True),
    on_gpu("Pythia-410M", layers=24, width=1024, heads=16, batch=16, length=2048),
    on_gpu("Pythia-1.4B", layers=24, width=2048, heads=16, batch=16, length=2048),
]
tiny = partial(Workload, layers=1, width=16, heads=1, batch=1, length=8, vocabulary=512)
SIMULATED_WORKLOADS = [tiny("tiny GPT-2", gpt2=True), tiny("tiny Pythia")]

# NVIDIA's figures for dense bf16 products, in TFLOP/s, by the name that the driver gives.
PEAK_TERAFLOPS = {
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A100 80GB PCIe": 312,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200": 989,
}

OURS = {"neox": True, "neox, deterministic: false": False}
PEER = "PyTorch"


def fit_batch(workload: Workload, gpu_bytes: int) -> Workload:
    """Halves the batch, perhaps to 0, until an estimate for PyTorch, the hungrier side, fits."""
    words = workload.vocabulary * (1 if workload.gpt2 else 2)
    weights = (12 * workload.layers * workload.width + words) * workload.width
    state_bytes = 20 * weights  # weights, gradients and two moments in fp32, and bf16 copies
    token_bytes = 40 * workload.layers * workload.width + 8 * workload.vocabulary
    batch = workload.batch
    while batch and state_bytes + batch * workload.length * token_bytes > 0.8 * gpu_bytes:
        batch //= 2
    return replace(workload, batch=batch)


class Race:
    """One workload's stages and results."""

    def __init__(self, session: Session, workload: Workload) -> None:
        self.session, self.workload = session, fit_batch(workload, session.gpu_bytes)
        self.results: dict[str, Measurement] = {}
        self.operations = ""

    def stages(self) -> list[Stage]:
        name = self.workload.name
        if self.workload.batch == 0:
            return [Stage(name, 1, too_large)]
        return [
            *(Stage(f"{name}: {side}", 12, partial(self.time_ours, side)) for side in OURS),
            Stage(f"{name}: time by operation", 12, self.time_operations),
            Stage(f"{name}: {PEER}", 60, self.time_peer),
        ]

    def train(self, shell: Shell, run: str, **changes: object) -> str:
        keys = neox_config(self.workload, self.session.folder)
        keys |= {"device": "cuda", "precision": "bf16"} | changes
        output = self.session.train(shell, run, keys)
        # A step whose gradient is not finite skips the update, and would look fast.
        if any(step["grad_norm"] is None for step in read_metrics(self.session.folder / run)):
            raise Ended(FAILED, "a gradient was not finite")
        return output

    def record(self, side: str, result: Measurement) -> str:
        self.results[side] = result
        return f"{result.tokens_per_second:,.0f} {self.unit}"

    @property
    def unit(self) -> str:
        return "simulated tokens/s" if self.session.simulated else "tokens/s"

    def time_ours(self, side: str, shell: Shell) -> str:
        run = f"{self.workload.name} {side}"
        output = self.train(shell, run, deterministic=OURS[side])
        # Everything is allocated before the first step, so the banner's figure is the peak.
        (memory,) = re.findall(r"^  memory +([\d.]+ \w+):", output, re.MULTILINE)
        rate = neox_rate(self.workload, self.session.folder / run)
        # A shape that cuDNN refuses is no fault, but it explains a low figure.
        notes = re.findall(r"^note: (.*cuDNN.*)", output, re.MULTILINE)
        return "; ".join([self.record(side, Measurement(rate, parse_bytes(memory))), *notes])

    def time_operations(self, shell: Shell) -> str:
        run = f"{self.workload.name} operations"
        output = self.train(shell, run, time_operations=True, train_iters=4)
        (self.operations,) = re.findall(r"^operation +calls.*\n(?:.*%\n)+", output, re.MULTILINE)
        return "see the table below"

    def time_peer(self, shell: Shell) -> str:
        if not find_spec("torch"):
            raise Ended(SKIPPED, "this Python has no PyTorch")
        flags = ["--bf16-on=cpu"] if self.session.simulated else ["--bf16-on=cuda", "--compile"]
        result = self.session.folder / "pytorch.json"
        status, output = shell.attempt(peer_command(self.workload, result, *flags))
        if version := re.search(r"^PyTorch (\S+)$", output, re.MULTILINE):
            self.session.facts[PEER] = version[1]
        if status == NO_GPU_STATUS:
            raise Ended(SKIPPED, "this PyTorch cannot use the GPU")
        require_success(status, output)
        return self.record(PEER, read_peer_result(result))

    def row(self, side: str) -> dict[str, str]:
        result, peer = self.results[side], self.results.get(PEER)
        rate = result.tokens_per_second
        row = {"": side, self.unit: f"{rate:,.0f}"}
        if peak := PEAK_TERAFLOPS.get(self.session.gpu_name):
            row[f"of {peak} TFLOP/s"] = f"{rate * self.workload.flops_per_token / peak / 1e12:.1%}"
        row["peak GPU memory"] = f"{result.peak_bytes / 2**30:.1f} GiB"
        if peer:
            row["speed against PyTorch"] = f"{rate / peer.tokens_per_second:.2f}x"
        return row

    def report(self) -> list[str]:
        workload, parts = self.workload, []
        if self.results:
            parts.append(table([self.row(side) for side in self.results]))
        if self.operations:
            parts.append(code_block(self.operations))
        label = " (simulated)" if self.session.simulated else ""
        title = f"## {workload.name}, batch {workload.batch} x {workload.length}{label}"
        return [title, *parts] if parts else []


def too_large(_: Shell) -> str:
    raise Ended(SKIPPED, "too large for this GPU's memory")


def races_for(session: Session) -> list[Race]:
    workloads = SIMULATED_WORKLOADS if session.simulated else WORKLOADS
    return [Race(session, workload) for workload in workloads]
