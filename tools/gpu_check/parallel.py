"""The stages of the GPU check that need two GPUs."""

import json
import math
from functools import partial

from workloads import neox_rate

from gpu_check.correctness import Correctness
from gpu_check.speed import OURS, Race
from gpu_check.stages import (
    FAILED,
    PASSED,
    SKIPPED,
    Ended,
    Shell,
    Stage,
    ended_stage,
    require_success,
    run_stage,
)

LAYOUTS: dict[str, dict[str, object]] = {
    "ZeRO 1": {"num_gpus": 2, "zero_optimization": {"stage": 1}},
    "ZeRO 3": {
        "num_gpus": 2,
        "zero_optimization": {"stage": 3, "max_live_gradients": 0, "stage3_max_live_parameters": 0},
    },
    "tensor parallel": {"num_gpus": 2, "model_parallel_size": 2, "sequence_parallel": True},
    "pipeline parallel": {"num_gpus": 2, "pipe_parallel_size": 2},
    "context parallel": {"num_gpus": 2, "context_parallel_size": 2},
}
EXPERT_PARALLEL: dict[str, object] = {"num_gpus": 2, "moe_expert_parallel_size": 2}
INVARIANT_LAYOUTS = ("ZeRO 1", "ZeRO 3", "pipeline parallel")
STEPS = 4
# In fp32. cuDNN takes only 16 bits, so the dropout masks are the same on any layout.
SHARED = {
    "num_layers": 2,
    "train_batch_size": 4,
    "train_iters": STEPS,
    "hidden_dropout": 0.1,
    "attention_dropout": 0.1,
}
TOLERANCES = {"loss": 1e-5, "grad_norm": 1e-4}  # relative


class Parallel:
    def __init__(self, correctness: Correctness, race: Race) -> None:
        self.session, self.correctness, self.race = correctness.session, correctness, race

    def stages(self, deadline: float) -> list[Stage]:
        found = run_stage(Stage("two GPUs", self.require_two_ranks), deadline)
        if found.verdict != PASSED:
            return [ended_stage(found.name, Ended(found.verdict, found.finding))]
        return [
            *(Stage(f"two GPUs: {name}", partial(self.layout, name)) for name in LAYOUTS),
            Stage("two GPUs: expert parallel", self.experts),
            Stage("two GPUs: resume on another layout", self.resume),
            *(self.invariant_stage(name) for name in INVARIANT_LAYOUTS),
            Stage("two GPUs: speed", self.speed, optional=True),
        ]

    def require_two_ranks(self, shell: Shell) -> str:
        """Asks what neox would start if it were left to use every GPU."""
        keys = self.session.config(shell, self.correctness.model)
        del keys["train_batch_size"]
        config = self.session.folder / "every GPU.json"
        config.write_text(json.dumps(keys | {"train_micro_batch_size_per_gpu": 1}))
        command = [str(self.session.neox), "train", str(config), "--dry-run"]
        status, output = shell.attempt(command, self.session.environment)
        if "built without MPI" in output:
            raise Ended(SKIPPED, "this neox was built without MPI")
        require_success(status, output)
        if "mpirun" not in output:
            raise Ended(SKIPPED, "only one GPU is visible")
        return "neox would use several"

    def layout(self, name: str, shell: Shell) -> str:
        self.correctness.train(shell, name, **SHARED, **LAYOUTS[name])
        return self.same_run(shell, name)

    def experts(self, shell: Shell) -> str:
        model = self.correctness.features["experts"]
        self.correctness.train(shell, "expert parallel", **SHARED, **model, **EXPERT_PARALLEL)
        return self.same_run(shell, "expert parallel", "experts")

    def invariant_stage(self, name: str) -> Stage:
        run = partial(self.correctness.invariant, name, LAYOUTS[name])
        return Stage(f"two GPUs: layout_invariant, {name}", run)

    def resume(self, shell: Shell) -> str:
        train_half = partial(self.correctness.train, shell, "moved", exit_interval=STEPS // 2)
        train_half(**SHARED, **LAYOUTS["tensor parallel"])
        if "resuming from" not in train_half(**SHARED, **LAYOUTS["ZeRO 3"]):
            raise Ended(FAILED, "the second half did not resume from the first")
        return f"from tensor parallel to ZeRO 3: {self.same_run(shell, 'moved')}"

    def same_run(self, shell: Shell, name: str, model: str = "plain") -> str:
        alone = f"{model} on one GPU"
        self.correctness.train_once(shell, alone, **SHARED, **self.correctness.models[model])
        pairs = list(zip(*map(self.correctness.metrics, (name, alone)), strict=True))
        for two, one in pairs:
            for field in TOLERANCES.keys() & one.keys():
                found, expected = two[field], one[field]
                if found is None or not math.isclose(found, expected, rel_tol=TOLERANCES[field]):
                    raise Ended(FAILED, f"a {field} of {found} where one GPU has {expected}")
        gap = max(abs(two["loss"] / one["loss"] - 1) for two, one in pairs)
        return f"the losses are at most {gap:.1e} from one GPU's, relative"

    def speed(self, shell: Shell) -> str:
        """Each GPU gets the batch that one had."""
        alone, workload = self.race.results.get(OURS), self.race.workload
        if not alone:
            raise Ended(SKIPPED, "there is no figure for one GPU")
        self.race.train(shell, "two GPUs", train_batch_size=2 * workload.batch, **LAYOUTS["ZeRO 1"])
        rate = neox_rate(workload, self.session.folder / "two GPUs")
        gain = rate / alone.tokens_per_second
        return f"{workload.name} with ZeRO 1: {rate:,.0f} {self.race.unit}, {gain:.2f}x one GPU's"
