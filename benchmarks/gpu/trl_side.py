"""TRL's side, as `benchmarks.compare` sets it up."""

from benchmarks.compare import models
from benchmarks.compare.plan import GRPO_GROUP, Row, Setting, Terms
from benchmarks.compare.plan import Plan as ComparePlan
from benchmarks.compare.trl_arguments import Clock
from benchmarks.compare.trl_grpo import TimedTrainer
from benchmarks.compare.trl_training import new_trainer, time_step
from benchmarks.gpu.contender import PeerSetting, Timing
from benchmarks.gpu.plan import MAX_LENGTH, Plan
from benchmarks.gpu.workload import new_tokens


def _compare_plan(plan: Plan, terms: Terms, setting: PeerSetting) -> ComparePlan:
    return ComparePlan(
        terms=terms, scratch=plan.scratch, runs=1, max_length=MAX_LENGTH, checkpointing=setting.checkpointing
    )


class TrlSide:
    def __init__(self, plan: Plan, terms: Terms, setting: PeerSetting) -> None:
        self._plan = _compare_plan(plan, terms, setting)
        self._clock, self._batch = Clock(), Setting(batch=setting.batch)
        self._trainer = new_trainer(self._plan, self._clock)
        self.model, self.setting = self._trainer.model, str(setting)
        self.trained_weights = models.prepare_trained_weights(self.model)

    def step(self, number: int, rows: list[Row]) -> Timing:
        return Timing(time_step(self._trainer, self._clock, self._plan, rows, self._batch))


class TrlGrpoSide:
    def __init__(self, plan: Plan, terms: Terms, setting: PeerSetting) -> None:
        prompts, batch = terms.rows[::GRPO_GROUP], Setting(batch=setting.batch)
        self._trainer = TimedTrainer(_compare_plan(plan, terms, setting), prompts, batch, new_tokens(plan))
        self.model, self.trained_weights = self._trainer.model, self._trainer.trained_weights
        self.setting = str(setting)

    def step(self, number: int, rows: list[Row]) -> Timing:
        (seconds,), lengths = self._trainer.train(rows[::GRPO_GROUP], 1)
        return Timing(seconds, sum(lengths))
