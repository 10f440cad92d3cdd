"""The one training loop: restore, step, log, evaluate, save, stop."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from prefloop.errors import PrefloopError, TrainingError, Unavailable
from prefloop.files import STAGING_PREFIX
from prefloop.modeling.precision import is_out_of_memory
from prefloop.spec.train import TrainSpec
from prefloop.storage.base import StorageUnavailable
from prefloop.storage.layout import checkpoint_model
from prefloop_worker.failures import error_line
from prefloop_worker.protocol import CheckpointSaved, Event, Finished, Progress, Restored, Stopped
from prefloop_worker.training.core.adam_8bit import require_library
from prefloop_worker.training.core.checkpoint_writer import CheckpointWriter
from prefloop_worker.training.core.checkpoints import (
    CheckpointRecord,
    Evaluated,
    LoopState,
    choose_checkpoint,
    require_mounted,
    restore_optimizer,
)
from prefloop_worker.training.core.devices import Interrupted
from prefloop_worker.training.core.models import find_starting_model
from prefloop_worker.training.core.objective import Objective
from prefloop_worker.training.core.pins import TokenizerPin, base_digest, check_base, check_tokenizer, tokenizer_digest
from prefloop_worker.training.core.reporter import finite
from prefloop_worker.training.core.room import check_room, checkpoint_bytes

_SECONDS_BETWEEN_CHECKPOINTS = 600


class Loop:
    def __init__(self, objective: Objective[Any]) -> None:
        self.objective = objective
        self.context = objective.context
        self.spec: TrainSpec = objective.spec.train
        self.state = LoopState()
        self._checkpoints = self.context.folder.checkpoints
        self._saved_step = 0
        self._evaluation_seconds = 0.0

    def run(self) -> Finished | Stopped:
        self.prepare()
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        self._writer = CheckpointWriter(self.context, self.objective.network, self.objective.optimizer)
        with closing(self._writer), closing(self.objective):
            outcome = self._train()
            self._writer.wait()
        return outcome

    def _train(self) -> Finished | Stopped:
        if self.state.step < self.total_steps:
            self._check_room()
            self._try_saving()
        self._report_progress()
        try:
            if not self._done():
                self.objective.begin(self.state.step)
            self._evaluate_and_save()
            while not self._done():
                if self.context.stop_requested():
                    raise Interrupted
                self._writer.raise_if_failed()
                self._step()
                if self.state.step == 1:
                    self._check_room()  # the pace is known now, and with it how often the clock will ask for a save
                self._evaluate_and_save()
        except Interrupted:
            self._save(hurried=True)
            return Stopped()
        except StorageUnavailable:
            raise  # it has been waited for, and no checkpoint can be kept without it
        except Unavailable:
            self._save(hurried=True)
            self._writer.wait()
            raise
        return self._result()

    def prepare(self) -> None:
        """Nothing else reads a checkpoint."""
        context, objective = self.context, self.objective
        require_library(self.spec)
        folder, checkpoint = choose_checkpoint(context) or (None, None)
        if checkpoint:
            objective.restore(checkpoint.objective)
        base, pin = (checkpoint.base, checkpoint.tokenizer) if checkpoint else (None, None)
        start = find_starting_model(context, base, pin.source if pin else None)
        self._tokenizer = TokenizerPin(source=start.tokenizer, digest=tokenizer_digest(start.renderer))
        self._base_digest = base_digest(objective.spec, start.source, context.settings)
        if folder and checkpoint:
            check_base(self._base_digest, checkpoint.base_digest)
            check_tokenizer(start.renderer, self._tokenizer, pin, checkpoint_model(folder))
        objective.prepare(start)
        self.total_steps = objective.total_steps
        self.eval_every = self.spec.eval_every or max(math.ceil(self.total_steps / 4), 10)
        if folder and checkpoint:
            restore_optimizer(folder, objective.optimizer)
            context.devices.gather(None)
            context.storage.uncache(folder)
            self.state, self._saved_step = checkpoint.loop, checkpoint.loop.step
            context.report.send(Restored(step=self.state.step))
            context.report.info("restored", f"Restored the checkpoint of step {self.state.step}.", step=self.state.step)
        self._saved_at = time.monotonic()

    def _try_saving(self) -> None:
        """Write a checkpoint and remove it, so that a run which cannot be saved fails before it has cost anything."""
        trial = self._checkpoints / f"{STAGING_PREFIX}trial"
        try:
            self._write(trial, hurried=True)
        except Exception as error:
            if isinstance(error, PrefloopError | OSError) or is_out_of_memory(error):
                raise
            message = f"The model cannot be saved ({error_line(error)}), so it was not trained."
            raise TrainingError(f"{message} The logs have the traceback.", code="cannot_save") from error
        if self.context.devices.is_main:
            shutil.rmtree(trial, ignore_errors=True)

    def _check_room(self) -> None:
        objective, step = self.objective, self.state.step
        steps_left = self.total_steps - step
        if self.spec.save_every:
            saves = math.ceil(steps_left / self.spec.save_every)
        else:
            seconds_left = steps_left * self.state.train_seconds / max(step, 1)
            saves = self.context.devices.gather(math.ceil(seconds_left / _SECONDS_BETWEEN_CHECKPOINTS))[0]
        if objective.held_out:  # a run that goes well saves at each evaluation
            saves = max(saves, math.ceil(steps_left / self.eval_every))
        size = checkpoint_bytes(objective.network, objective.optimizer)
        keep, keeps_best = self.spec.keep_checkpoints, bool(objective.held_out)
        check_room(self.context, size, saves=max(saves, 1), keep=keep, keeps_best=keeps_best)

    def _done(self) -> bool:
        return self.state.step >= self.total_steps or self._out_of_patience() or self.objective.ended_early()

    def _out_of_patience(self) -> bool:
        return self.state.evaluations_without_gain >= (self.spec.early_stopping or math.inf)

    def _step(self) -> None:
        state, step, optimizer = self.state, self.state.step + 1, self.objective.optimizer
        torch.manual_seed(hash((self.spec.seed, step, self.context.devices.rank)))  # for LoRA's dropout
        optimizer.schedule(step, self.total_steps)
        started = time.perf_counter()
        metrics = finite(self.objective.step(step))
        state.step, state.train_seconds = step, state.train_seconds + time.perf_counter() - started
        state.skips.record(optimizer.applied, self.total_steps, self.context.report)
        for name, value in metrics.items():
            state.unlogged.setdefault(name, []).append(value)
        if step % self.spec.log_every == 0 or step == self.total_steps or self.objective.ended_early():
            state.train_metrics = {name: fmean(values) for name, values in state.unlogged.items()}
            state.unlogged = {}
            epoch = step / self.objective.batches.steps_per_epoch
            position = {"learning_rate": optimizer.learning_rate, "epoch": epoch}
            if optimizer.scales_loss:
                position |= {"loss_scale": optimizer.loss_scale, "skipped_updates": len(state.skips.skipped)}
            self.context.report.metrics(step, "train", state.train_metrics | position)
        self._report_progress(metrics.get("loss"), metrics.get("reward"))

    def _report_progress(self, loss: float | None = None, reward: float | None = None) -> None:
        step, eta = self.state.step, None
        if step:
            steps_left = max(self.total_steps - step, 0)
            eta = steps_left * self.state.train_seconds / step
            eta += math.ceil(steps_left / self.eval_every) * self._evaluation_seconds
        progress = Progress(step=step, total_steps=self.total_steps, eta_seconds=eta, loss=loss, reward=reward)
        self.context.report.send(progress)

    def _evaluate_and_save(self) -> None:
        """Also the first thing after a resume, which thereby makes up an evaluation that a stop cut short."""
        state = self.state
        due = state.step % self.eval_every == 0 or state.step >= self.total_steps or self.objective.ended_early()
        if self.objective.held_out and due and (state.latest is None or state.latest.step < state.step):
            self._evaluate()
        if state.step == self.context.task.succeeded_at_step:  # at no later step, so a crash buys no patience
            state.evaluations_without_gain = 0
            self.objective.train_further()
        if self.spec.save_every:
            periodic = state.step % self.spec.save_every == 0
        else:
            periodic = self.context.devices.gather(time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS)[0]
        if periodic or self._done() or self._best_step() == state.step:
            self._save()

    def _evaluate(self) -> None:
        state, started = self.state, time.perf_counter()
        evaluation = self.objective.evaluate(state.step)
        self._evaluation_seconds = time.perf_counter() - started
        self.context.report.metrics(state.step, "eval", evaluation.metrics)
        state.latest = Evaluated(step=state.step, score=evaluation.score, metrics=finite(evaluation.metrics))
        if state.step == 0:
            state.first = state.latest  # the untrained model is a baseline, and no candidate for publishing
            return
        self._saved_step = min(self._saved_step, state.step - 1)
        gained = state.best is None or evaluation.score > state.best.score
        state.evaluations_without_gain = 0 if gained else state.evaluations_without_gain + 1
        if state.best is None or evaluation.score >= state.best.score:
            state.best = state.latest

    def _best_step(self) -> int | None:
        return self.state.best.step if self.state.best else None

    def _save(self, *, hurried: bool = False) -> None:
        step = self.state.step
        if step != self._saved_step:
            announce = partial(self.context.report.send, CheckpointSaved(step=step, best_step=self._best_step()))
            goes_on = not hurried and not self._done()
            self._write(self.context.folder.checkpoint(step), hurried=hurried, background=goes_on, then=announce)
            self._saved_step, self._saved_at = step, time.monotonic()

    def _write(
        self, folder: Path, *, hurried: bool, background: bool = False, then: Callable[[], None] | None = None
    ) -> None:
        context, objective, state = self.context, self.objective, self.state
        objective.optimizer.discard_gradients()
        with context.uninterrupted():
            manifest = objective.manifest(state.step, hurried=hurried)
        if state.latest is not None and state.latest.step == state.step:
            manifest.metrics = state.latest.metrics
        checkpoint = CheckpointRecord(
            base=objective.start.source.ref,
            base_digest=self._base_digest,
            tokenizer=self._tokenizer,
            loop=state,
            objective=objective.state(),
        )
        self._writer.wait()
        require_mounted(self._checkpoints, context.devices)
        self._writer.write(folder, checkpoint, manifest, background=background, then=then)

    def _result(self) -> Finished:
        state, report = self.state, self.context.report
        if self._out_of_patience() and state.step < self.total_steps:
            message = (
                f"Stopped early at step {state.step}: {state.evaluations_without_gain} evaluations brought no gain."
            )
            report.info("early_stop", message)
        chosen = state.best if self.spec.publish == "best" else state.latest
        metrics = {"train_seconds": state.train_seconds, "steps": float(state.step)} | self.objective.totals()
        metrics |= {f"train_{name}": value for name, value in state.train_metrics.items() if name == "loss"}
        if self.objective.optimizer.scales_loss:
            metrics["skipped_updates"] = float(len(state.skips.skipped))
        warnings = []
        if chosen is not None and state.first is not None:
            metrics |= chosen.metrics | {f"start_{name}": value for name, value in state.first.metrics.items()}
            if chosen.score < state.first.score:
                message = (
                    "The published model did worse in evaluation than the one that training started from. Check the "
                    "data, or lower `train.learning_rate`."
                )
                warnings.append(Event(level="warning", code="no_improvement", message=message))
            for code, message in self.objective.doubts(chosen.metrics).items():
                warnings.append(Event(level="warning", code=code, message=message))
        step = state.step if chosen is None else chosen.step
        return Finished(publish_step=step, metrics=metrics | {"published_step": float(step)}, warnings=warnings)
