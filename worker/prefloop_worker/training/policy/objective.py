"""What tuning a policy takes, whatever the loss: a reference, evaluation by sampling, and their state."""

from typing import Any, TypeVar

from prefloop.checks.rewards import judge_warning
from prefloop.modeling.forward.policy import Policy
from prefloop.spec.jobs import PolicyJob
from prefloop.spec.kinds import KINDS
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.evaluation import merge_sets
from prefloop_worker.training.core.objective import Evaluation, Objective
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.policy.evaluation import Groups, PolicyEvaluator
from prefloop_worker.training.policy.reference import load_reference
from prefloop_worker.training.policy.scoring import Rewards

Spec = TypeVar("Spec", bound=PolicyJob)


class PolicyObjective(Objective[Spec]):
    network: Policy

    def __init__(
        self, context: Context, spec: Spec, rewards: Rewards | None = None, evaluated: Groups | None = None
    ) -> None:
        """`rewards` are those that the kind trains on, if any."""
        super().__init__(context, spec)
        self._rewards = rewards
        self._has_reference = KINDS[spec.kind].work(spec).reference
        self._evaluator = PolicyEvaluator(context, spec.generation, spec.train.seed, spec.judge, rewards, evaluated)

    def state(self) -> dict[str, Any]:
        return self._evaluator.state()

    def restore(self, state: dict[str, Any]) -> None:
        self._evaluator.restore(state)

    def totals(self) -> dict[str, float]:
        return self._evaluator.totals()

    def facts(self) -> Facts:
        return self._evaluator.facts() if self.spec.prompt_sampling() else {}

    def read_data(self) -> None:
        renderer, generation = self.start.renderer, self.spec.generation
        if self._rewards:
            self._rewards.connect(renderer)
        super().read_data()
        self._evaluator.set_progress(0, self.total_steps)
        if self._rewards:
            self._rewards.check_prompts([self.train, *self.held_out], generation.max_new_tokens)
        source = DataSource(self.context, renderer, generation, self._evaluator.facts())
        prompts = self.held_out if self.spec.prompt_sampling() else [source.prompts_of(each) for each in self.held_out]
        self._evaluator.prepare(prompts, renderer)
        if message := judge_warning(self.spec, self._evaluator.pinned()):
            self.context.report.warn("judge_is_reward", message)

    def load_networks(self) -> None:
        super().load_networks()
        if self._has_reference:
            self.reference = load_reference(self.context, self.start, self.network, seed=self.spec.train.seed)

    def evaluate_replies(self, step: int, *, untrained: bool) -> dict[str, float]:
        """The KL, lengths and scores of replies to the held-out prompts. `untrained` saves sampling them twice."""
        self._evaluator.set_progress(step, self.total_steps)
        return self._evaluator.evaluate(
            self.network, self.reference if self._has_reference else None, step, untrained=untrained
        )

    def evaluate_by_loss(self, step: int, sets: dict[str, dict[str, float]]) -> Evaluation:
        """From each held-out set's metrics. The best step is the judge's, or else that with the lowest loss."""
        metrics = merge_sets(sets) | self.evaluate_replies(step, untrained=not step)
        return Evaluation(metrics, score=metrics["judge"] if self.spec.judge else -metrics["loss"])

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        manifest = super().manifest(step, hurried=hurried)
        return manifest.model_copy(update={"system_prompt": self.spec.generation.system_prompt})
