"""TRL's side, as `benchmarks.compare` sets it up."""

from benchmarks.compare import models
from benchmarks.compare.plan import Plan as ComparePlan
from benchmarks.compare.plan import Row, Setting, Terms
from benchmarks.compare.trl_arguments import Clock
from benchmarks.compare.trl_training import new_trainer, time_step
from benchmarks.gpu.contender import PeerSetting, Timing
from benchmarks.gpu.plan import MAX_LENGTH, Plan


class TrlSide:
    def __init__(self, plan: Plan, terms: Terms, setting: PeerSetting) -> None:
        self._plan = ComparePlan(
            terms=terms, scratch=plan.scratch, runs=1, max_length=MAX_LENGTH, checkpointing=setting.checkpointing
        )
        self._clock, self._batch = Clock(), Setting(batch=setting.batch)
        self._trainer = new_trainer(self._plan, self._clock)
        self.model, self.setting = self._trainer.model, str(setting)
        self.trained_weights = models.prepare_trained_weights(self.model)

    def step(self, number: int, rows: list[Row]) -> Timing:
        return Timing(time_step(self._trainer, self._clock, self._plan, rows, self._batch))
