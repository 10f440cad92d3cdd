"""Running the real trainer in this process, with a list in place of a supervisor."""

import itertools
import json
from dataclasses import dataclass, field
from pkgutil import resolve_name

from prefloop.spec.kinds import KINDS, parse_spec
from prefloop.storage.layout import Layout, checkpoint_model
from prefloop.storage.opening import open_storage
from prefloop_worker.protocol import Task

_jobs = itertools.count(1)


@dataclass
class Attempt:
    """The supervisor's end of one attempt. It asks for a stop once `stop_after` steps are done."""

    task: Task
    settings: object
    stop_after: int | None = None
    reports: list = field(default_factory=list)

    def report(self, report):
        self.reports.append(report)

    def stop_requested(self):
        return self.stop_after is not None and any(each.step >= self.stop_after for each in self.of("progress"))

    def of(self, kind):
        return [report for report in self.reports if report.type == kind]

    def run(self):
        from prefloop_worker.training.run import run

        run(self.task, self, self.settings)
        return self

    def objective(self):
        """As the loop has it before a first step."""
        from prefloop_worker.training.core.context import Context
        from prefloop_worker.training.core.devices import Devices
        from prefloop_worker.training.core.loop import Loop

        spec = self.task.spec
        loop = Loop(resolve_name(KINDS[spec.kind].objective)(Context(self.task, self, self.settings, Devices()), spec))
        loop.prepare()
        return loop.objective

    def resumed(self, **options):
        return self.next(**options).run()

    def next(self, *, step=None, stop_after=None, spec=None):
        """The next attempt, from this one's checkpoint, not yet run."""
        changes = {"attempt": self.task.attempt + 1, "resume_from": self.checkpoint(step)}
        changes["spec"] = parse_spec(spec) if spec else self.task.spec
        return Attempt(self.task.model_copy(update=changes), self.settings, stop_after)

    @property
    def folder(self):
        return Layout(self.settings.artifact_dir).attempt(self.task.job_id, self.task.attempt)

    @property
    def result(self):
        return self.of("finished")[0].metrics

    @property
    def figures(self):
        """The result, less what it says of time and memory, in which no two runs agree."""
        return {name: value for name, value in self.result.items() if not name.endswith(("_seconds", "_bytes"))}

    @property
    def untimed_metrics(self):
        reports = self.of("metrics")
        return [(one.step, name, one.values[name]) for one in reports for name in one.values if "seconds" not in name]

    def curve(self, name):
        return {report.step: report.values[name] for report in self.of("metrics") if name in report.values}

    def events(self, code):
        return [event for event in self.of("event") if event.code == code]

    def table(self, name):
        table = json.loads((self.folder.artifacts / f"{name}.json").read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]

    def checkpoint(self, step=None):
        return self.folder.checkpoint(step or self.of("checkpoint")[-1].step)

    def model(self, step=None):
        return checkpoint_model(self.checkpoint(step))

    def state(self, step=None):
        """The trained weights and the optimizer's state."""
        from prefloop_worker.training.core.state_files import SavedTensors

        return dict(SavedTensors.of(self.checkpoint(step)))

    def weights(self, step=None):
        return {name: tensor for name, tensor in self.state(step).items() if name.startswith("weight/")}

    def publish(self, name, step=None):
        """Copy a checkpoint's model to the next version of `name`."""
        import shutil

        layout = Layout(self.settings.artifact_dir)
        version = max(open_storage(self.settings).model_versions(name), default=0) + 1
        shutil.copytree(self.model(step), layout.model_version(name, version))
        return f"{name}@{version}"


def attempt(settings, spec, *, stop_after=None):
    """A new job's first attempt, not yet run."""
    return Attempt(Task(job_id=f"job_{next(_jobs)}", attempt=1, spec=parse_spec(spec)), settings, stop_after)


def train(settings, spec, *, stop_after=None):
    return attempt(settings, spec, stop_after=stop_after).run()


def pair_rows(count=24, per_prompt=2):
    """Pairs in which the chosen reply is the one that says "good"."""
    return [
        {
            "prompt": f"Question {index // per_prompt}, about the film: ",
            "chosen": "so " * (index % 3) + f"good {index}",
            "rejected": "so " * (index % 4) + f"bad {index}",
        }
        for index in range(count)
    ]


def label_rows(count=24, per_prompt=2):
    """For KTO. Every other row is desirable, and says "good"."""
    return [
        {
            "prompt": f"Question {index // per_prompt}, about the film: ",
            "completion": "so " * (index % 3) + f"{'bad' if index % 2 else 'good'} {index}",
            "label": index % 2 == 0,
        }
        for index in range(count)
    ]
