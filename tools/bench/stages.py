"""Running stages one after another, past failures, within one deadline."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, CUT_OFF, SKIPPED = "passed", "FAILED", "CUT OFF", "skipped"


class Ended(Exception):
    """Ends a stage that has not passed."""

    def __init__(self, verdict: str, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


class Shell:
    """Runs one stage's commands within its time limit, and keeps what they print."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.transcript = ""

    def attempt(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """Returns the exit status, and the two output streams as one."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            # A group of its own, so that a sanitizer's or a compiler's children end with it.
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
            try:
                status = process.wait(self.deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise Ended(CUT_OFF, f"not done in its {self.seconds:.0f} s") from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                log.seek(0)
                output = log.read()
                self.transcript += f"$ {shlex.join(map(str, command))}\n{output}"
        return status, output

    def run(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> str:
        status, output = self.attempt(command, environment)
        require_success(status, output)
        return output


def require_success(status: int, output: str) -> None:
    if status < 0:
        raise Ended(FAILED, f"ended by a signal: {signal.strsignal(-status)}")
    if status != 0:
        lines = output.strip().splitlines()
        errors = [line for line in lines if line.startswith("error: ")]
        raise Ended(FAILED, f"exit status {status}: {''.join((errors or lines)[-1:])}")


@dataclass(frozen=True)
class Stage:
    name: str
    weight: float  # its share of the time, beside the other stages' weights
    run: Callable[[Shell], str]  # returns what it found, or raises Ended


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str
    finding: str
    seconds: float
    transcript: str

    @property
    def failed(self) -> bool:
        """Being cut off counts, since that is what a hang looks like."""
        return self.verdict in (FAILED, CUT_OFF)


def run_stage(stage: Stage, seconds: float) -> Outcome:
    started, shell = time.monotonic(), Shell(max(seconds, 0))
    try:
        verdict, finding = PASSED, stage.run(shell)
    except Ended as ending:
        verdict, finding = ending.verdict, str(ending)
    except Exception as error:  # such as output that makes no sense; the later stages still run
        verdict, finding = FAILED, repr(error)
        shell.transcript += traceback.format_exc()
    return Outcome(stage.name, verdict, finding, time.monotonic() - started, shell.transcript)


def run_stages(stages: Sequence[Stage], deadline: float) -> Iterator[Outcome]:
    """A stage may overrun its share of the time left, up to about double, but never take it all."""
    for number, stage in enumerate(stages):
        later = sum(other.weight for other in stages[number + 1 :])
        share = stage.weight / (stage.weight + later / 2)
        yield run_stage(stage, share * (deadline - time.monotonic()))
