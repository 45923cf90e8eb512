"""The stages of the GPU check that ask whether the results are right."""

import math
import os
import re
import shutil
from functools import partial
from typing import Any

from gpu_session import Session
from nvidia_libraries import toolkit_folder
from stages import FAILED, SKIPPED, Ended, Shell, Stage, require_success
from workloads import Workload, neox_config, read_metrics

STEPS = 10
# Heads of 64, which cuDNN takes.
MODEL = Workload("small", layers=2, width=256, heads=4, batch=8, length=256, vocabulary=512)
SIMULATED_MODEL = Workload("tiny", layers=1, width=32, heads=2, batch=2, length=16, vocabulary=512)
DROPOUT = {"precision": "bf16", "hidden_dropout": 0.1, "attention_dropout": 0.1}

# How far each step's loss may be from the CPU's.
TOLERANCES = {"fp32": {"abs_tol": 1e-4}, "bf16": {"rel_tol": 0.02}, "fp16": {"rel_tol": 0.02}}

# For `neox selftest --only`. Ragged sizes are where a kernel would overstep, and the cases that
# racecheck takes are those of the kernels with shared memory.
SANITIZER_CASES = {
    "memcheck": ["ragged", "embedding with positions", "add_norm, parallel", "adam, clipped"],
    "racecheck": ["attention, ragged", "output_loss, ragged", "add_norm, parallel"],
}
SANITIZER_FLAGS = {
    # NVIDIA's libraries probe the driver with calls that are meant to fail.
    "memcheck": ["--report-api-errors=no"],
    # Their kernels are slow to watch, and not ours to fix.
    "racecheck": [
        f"--kernel-name-exclude=kns={part}"
        for part in ("cudnn", "cublas", "cutlass", "nvjet", "xmma")
    ],
}
# The last means that it could not attach, since neox is known by then to reach the GPU.
SANITIZER_REFUSAL = (
    "Device not supported|Unable to find injection library|"
    "terminated before first instrumented API call"
)


class Correctness:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.finished: set[str] = set()

    def stages(self) -> list[Stage]:
        return [
            Stage("selftest", 50, self.selftest),
            *(
                Stage(f"{precision} loss against the CPU", 10, partial(self.loss, precision))
                for precision in TOLERANCES
            ),
            Stage("resume with dropout", 15, self.resume),
            Stage("CUDA graphs", 10, self.graphs),
            *(Stage(tool, 30, partial(self.sanitize, tool)) for tool in SANITIZER_CASES),
        ]

    def train(self, shell: Shell, name: str, **changes: object) -> str:
        """The small model, with accumulation, validation and a checkpoint at the end."""
        model = SIMULATED_MODEL if self.session.simulated else MODEL
        save = str(self.session.folder / name / "save")
        keys = neox_config(model, self.session.folder) | {
            "optimizer": {"type": "Adam", "params": {"lr": 0.3 / model.width}},
            "train_iters": STEPS,
            "gradient_accumulation_steps": 2,
            "split": "8,1,1",
            "eval_interval": 4,
            "eval_iters": 1,
            "save": save,
            "load": save,
            "checkpoint_factor": STEPS,
            "device": "cuda",
        }
        return self.session.train(shell, name, keys | changes)

    def train_once(self, shell: Shell, name: str, **changes: object) -> None:
        """For a run that several stages compare theirs with."""
        if name not in self.finished:
            self.train(shell, name, **changes)
            self.finished.add(name)

    def metrics(self, name: str) -> list[dict[str, Any]]:
        return [line | {"tokens_per_sec": 0} for line in read_metrics(self.session.folder / name)]

    def selftest(self, shell: Shell) -> str:
        status, output = shell.attempt(self.session.selftest_command(), self.session.environment)
        self.session.note_warnings(output)
        totals = re.search(r"^(\d+) passed, (\d+) failed", output, re.MULTILINE)
        if totals and int(totals[2]) > 0:
            raise Ended(FAILED, f"{totals[2]} of {int(totals[1]) + int(totals[2])} cases disagree")
        require_success(status, output)
        return f"{output.count('  ok  ')} cases agree with the reference"

    def loss(self, precision: str, shell: Shell) -> str:
        self.train_once(shell, "cpu", device="cpu")
        # A scale that cannot overflow, since the CPU skips no step.
        scale = {"fp16": {"initial_scale_power": 8}} if precision == "fp16" else {}
        self.train(shell, precision, precision=precision, **scale)
        expected, found = (
            [line["loss"] for line in self.metrics(run)] for run in ("cpu", precision)
        )
        shell.transcript += f"losses on the CPU: {expected}\nlosses on the GPU: {found}\n"
        pairs = list(zip(found, expected, strict=True))
        for gpu, cpu in pairs:
            if gpu is None or not math.isclose(gpu, cpu, **TOLERANCES[precision]):
                raise Ended(FAILED, f"a loss of {gpu} where the CPU has {cpu}")
        gap = max(abs(gpu - cpu) for gpu, cpu in pairs)
        return f"from {found[0]:.2f} to {found[-1]:.2f} in {STEPS} steps, at most {gap:.1e} apart"

    def resume(self, shell: Shell) -> str:
        train_half = partial(self.train, shell, "resumed", **DROPOUT, exit_interval=STEPS // 2)
        train_half()
        if "resuming from" not in train_half():
            raise Ended(FAILED, "the second half did not resume from the first")
        return self.same_bits(shell, "resumed")

    def graphs(self, shell: Shell) -> str:
        if "without graphs" in self.train(shell, "graphs", **DROPOUT, cuda_graphs=True):
            raise Ended(FAILED, "neox could not record a graph")
        return self.same_bits(shell, "graphs")

    def same_bits(self, shell: Shell, name: str) -> str:
        self.train_once(shell, "straight", **DROPOUT)
        for ours, straight in zip(self.metrics(name), self.metrics("straight"), strict=True):
            if ours != straight:
                shell.transcript += f"this run: {ours}\nthe straight run: {straight}\n"
                raise Ended(FAILED, f"differs from a straight run at step {ours['step']}")
        saves = [self.session.folder / run / "save" for run in (name, "straight")]
        shell.run([self.session.neox, "inspect_checkpoint", "--compare", *saves])
        return "the losses, weights and moments of a straight bf16 run, bit for bit"

    def sanitize(self, tool: str, shell: Shell) -> str:
        path = f"{os.environ.get('PATH', '')}:{toolkit_folder() / 'bin'}"
        sanitizer = shutil.which("compute-sanitizer", path=path)
        if not sanitizer:
            raise Ended(SKIPPED, "there is no compute-sanitizer")
        prefix = [sanitizer, f"--tool={tool}", "--error-exitcode=1", *SANITIZER_FLAGS[tool]]
        cases, faulty = 0, []
        for only in SANITIZER_CASES[tool]:
            command = prefix + self.session.selftest_command(only)
            status, output = shell.attempt(command, self.session.environment)
            if refusal := re.search(SANITIZER_REFUSAL, output):
                raise Ended(SKIPPED, f"compute-sanitizer cannot watch this device: {refusal[0]}")
            cases += output.count("  ok  ")
            if status != 0:
                faulty.append(only)
        if faulty:
            raise Ended(FAILED, f"errors in the cases named {', '.join(map(repr, faulty))}")
        return f"no errors in {cases} cases"
