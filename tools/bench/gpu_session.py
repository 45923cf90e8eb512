"""What the stages of the GPU check share: the executable, its GPU, a corpus and a folder."""

import json
import os
import platform
import random
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from nvidia_libraries import find_libraries
from stages import FAILED, Ended, Shell
from workloads import preprocess_command


def parse_bytes(label: str) -> int:
    """From neox's way of writing a size, such as "1.5 GiB"."""
    number, unit = label.split()
    return round(float(number) * (1 << 10 * ["B", "KiB", "MiB", "GiB", "TiB"].index(unit)))


def write_corpus(path: Path) -> None:
    """A toy language, of which a few steps learn enough to move the loss."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7))) for _ in range(40)]
    documents = (" ".join(draw.choices(words, k=1000)) for _ in range(200))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))


@dataclass
class Session:
    neox: Path
    folder: Path
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))  # for neox
    facts: dict[str, str] = field(default_factory=dict)  # the report's table of the machine
    warnings: list[str] = field(default_factory=list)  # from every run so far
    gpu_name: str = ""
    gpu_bytes: int = 0

    @property
    def simulated(self) -> bool:
        return "simulated" in self.gpu_name.lower()

    def start(self, shell: Shell) -> str:
        """The first stage, which fills in the fields. The others need it to have passed."""
        self.facts["Python"] = f"{platform.python_version()}, {sys.executable}"
        self.facts["Executable"] = f"{shell.run([self.neox, '--version']).strip()}, {self.neox}"
        self.facts["Driver"] = driver_version(shell)
        self.facts |= find_libraries(shell, self.neox, self.environment)
        write_corpus(self.folder / "corpus.jsonl")
        shell.run(preprocess_command(self.neox, self.folder / "corpus.jsonl"))

        # This is for the line that names the device; how the case fares is a later stage's concern.
        _, output = shell.attempt(self.selftest_command("rotary, partial"), self.environment)
        device = re.search(r"^(.+), sm_\d+, ([\d.]+ \w+)", output, re.MULTILINE)
        if not device:
            raise Ended(FAILED, f"no usable GPU: {' '.join(output.split())}")
        self.facts["GPU"] = device[0]
        self.gpu_name, self.gpu_bytes = device[1], parse_bytes(device[2])
        return device[0]

    def selftest_command(self, only: str = "") -> list[str]:
        return [str(self.neox), "selftest", "--device", "cuda", *(["--only", only] if only else [])]

    def train(self, shell: Shell, name: str, keys: dict[str, object]) -> str:
        """Trains in the folder `name`, by default on one GPU, and returns what neox printed."""
        config = self.folder / f"{name}.json"
        config.write_text(json.dumps({"num_gpus": 1} | keys | {"log_dir": str(self.folder / name)}))
        output = shell.run([self.neox, "train", config], self.environment)
        self.note_warnings(output)
        return output

    def note_warnings(self, output: str) -> None:
        self.warnings += re.findall(r"^warning: (.*)", output, re.MULTILINE)

    def require_no_warnings(self, _: Shell) -> str:
        """The last stage. Where cuDNN fails, neox warns and does without, and the others pass."""
        if self.warnings:
            raise Ended(FAILED, "; ".join(dict.fromkeys(self.warnings)))
        return "neox gave none"


def driver_version(shell: Shell) -> str:
    if not shutil.which("nvidia-smi"):
        return "unknown: there is no nvidia-smi"
    _, output = shell.attempt(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"])
    return output.strip().partition("\n")[0]
