"""Checks neox on this machine's GPU, times it beside PyTorch, and writes one report."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpu_correctness import Correctness
from gpu_parallel import Parallel
from gpu_session import Session
from gpu_speed import Race, races_for
from markdown_text import code_block, table
from stages import PASSED, Outcome, Shell, Stage, run_stage, run_stages

SIMULATED = (
    "**This device is simulated on the CPU.** The models are tiny, stand-ins replace NVIDIA's "
    "libraries, PyTorch runs uncompiled on the CPU, and no figure here says anything about a GPU."
)


def report(session: Session, outcomes: list[Outcome], races: list[Race], unfinished: int) -> str:
    facts = [{"Part": name, "Found": fact} for name, fact in session.facts.items()]
    stages = [
        {
            "Stage": outcome.name,
            "Result": outcome.verdict,
            "Seconds": f"{outcome.seconds:.0f}",
            "Finding": outcome.finding,
        }
        for outcome in outcomes
    ]
    failures = [outcome for outcome in outcomes if outcome.failed]
    passed = sum(outcome.verdict == PASSED for outcome in outcomes)

    parts = ["# GPU check", *([SIMULATED] if session.simulated else [])]
    parts += [table(facts), table(stages)]
    for race in races:
        parts += race.report()
    for failure in failures:
        if failure.transcript:
            parts += [f"## {failure.verdict}: {failure.name}", code_block(failure.transcript)]
    parts.append("## Totals")
    if outcomes[0].failed:
        parts.append("Nothing else was checked, since neox did not start on a GPU.")
    if skipped := len(outcomes) - passed - len(failures):
        parts.append(f"Stages skipped: {skipped}.")
    if unfinished:
        parts.append(f"Stages not reached, which count as failed: {unfinished}.")
    return "\n\n".join([*parts, f"{passed} passed, {len(failures) + unfinished} failed\n"])


def check(session: Session, path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    outcomes = [run_stage(Stage("start", 1, session.start), seconds / 4)]
    races, stages = [], []
    if not outcomes[0].failed:
        correctness, races = Correctness(session), races_for(session)
        stages = correctness.stages()
        stages += [stage for race in races for stage in race.stages()]
        stages += Parallel(correctness, races[0]).stages(Shell(seconds / 10))
        stages.append(Stage("warnings", 1, session.require_no_warnings))

    def publish() -> None:
        """After every stage, so that a check that is killed still leaves a report."""
        print(f"{outcomes[-1].verdict:8} {outcomes[-1].name}", file=sys.stderr, flush=True)
        unfinished = 1 + len(stages) - len(outcomes)
        path.write_text(report(session, outcomes, races, unfinished), "utf-8")

    publish()
    for outcome in run_stages(stages, deadline):
        outcomes.append(outcome)
        publish()
    return not any(outcome.failed for outcome in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--neox", type=Path, default="build/neox", help="the executable")
    parser.add_argument("--report", type=Path, default="gpu-check.md", help="the file to write")
    parser.add_argument("--seconds", type=float, default=420, help="the time for all the stages")
    arguments = parser.parse_args()
    try:
        arguments.report.parent.mkdir(parents=True, exist_ok=True)
        arguments.report.write_text("")
    except OSError as error:
        parser.error(f"cannot write {arguments.report}: {error.strerror}; --report names another")

    # As an exception, a signal also ends the command that is running and removes the folder.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(f"stopped; see {arguments.report}"))
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        session = Session(arguments.neox.absolute(), Path(folder))
        passed = check(session, arguments.report, arguments.seconds)
    print(f"\nThe report is in {arguments.report}:\n", file=sys.stderr, flush=True)
    print(arguments.report.read_text("utf-8"), end="")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
