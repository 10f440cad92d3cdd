"""What learning from the scores of its own replies takes, whatever the algorithm: rewards, prompts and an engine."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from torch import Tensor

from prefloop.rendering.styles import prompt_text
from prefloop.rendering.tokens import Tokens
from prefloop.spec.jobs import RolloutJob
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.policy.evaluation import Groups
from prefloop_worker.training.policy.objective import PolicyObjective
from prefloop_worker.training.policy.reference import Reference
from prefloop_worker.training.policy.replies import Stream
from prefloop_worker.training.policy.scores import as_list
from prefloop_worker.training.policy.scoring import Rewards
from prefloop_worker.training.rollouts.collector import Collector, PromptStream, Rollout
from prefloop_worker.training.rollouts.engine import choose_engine

Spec = TypeVar("Spec", bound=RolloutJob)


class RolloutObjective(PolicyObjective[Spec]):
    def __init__(self, context: Context, spec: Spec, evaluated: Groups | None = None) -> None:
        trained_on = (each for each in spec.reward_specs() if each[0] != "judge")
        self.rewards = Rewards(context, trained_on, spec.combine, by_prompt=evaluated is not None)
        super().__init__(context, spec, self.rewards, evaluated)

    def read_data(self) -> None:
        super().read_data()
        self.prompts = PromptStream(self.train, self.spec.train.seed)

    def make_collector(
        self,
        reference: Reference | None,
        value_head: Callable[[Tensor], Tensor] | None = None,
        value_model: Callable[[Sequence[Tokens]], list[Tensor]] | None = None,
    ) -> None:
        """Call once the networks have loaded."""
        context, policy, generation = self.context, self.network, self.spec.generation
        engine = choose_engine(context, self.start.source, policy, generation, value_head)
        self.collector = Collector(
            context, engine, policy, reference, self.rewards, generation, value_head, value_model
        )
        self.collector.calibrate(self.prompts, self.spec.train.seed)

    def begin(self, step: int) -> None:
        self.collector.engine.update(self.network, step)

    def close(self) -> None:
        self.collector.engine.close()

    def collect(self, step: int, group_size: int = 1, *, as_drawn: bool = False) -> Rollout:
        """The step's prompts, each with `group_size` replies in a row."""
        size, seed = self.spec.train.batch_size, self.spec.train.seed
        self.rewards.set_progress(step - 1, self.total_steps)
        prompts = self.prompts.take((step - 1) * size, size).repeated(group_size)
        return self.collector.collect(prompts, (seed, Stream.ROLLOUT, step), as_drawn=as_drawn)

    def show(self, step: int, rollout: Rollout, episodes: range, numbers: dict[str, Tensor]) -> None:
        """Save these episodes as a table, with their rewards and the algorithm's own `numbers`."""
        if step % self.spec.train.log_every or not episodes or not self.spec.evaluation.samples:
            return
        scores, replies = rollout.scores, rollout.sampled.replies
        numbers = {"reward": scores.total} | numbers | {f"reward/{name}": part for name, part in scores.parts.items()}
        columns: list[Sequence[str | float | None]] = [*map(as_list, numbers.values()), *scores.notes().values()]
        rows = [[prompt_text(replies[i].row.prompt), replies[i].text, *(each[i] for each in columns)] for i in episodes]
        self.context.report.table(f"rollouts-step-{step}", step, ["prompt", "reply", *numbers, *scores.notes()], rows)
