"""Comparing jobs: how their specs differ, and which did best where their results measure the same thing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prefloop.client.uploads import is_dataset_id
from prefloop.spec.base import Described
from prefloop.spec.kinds import KINDS, headline
from prefloop.spec.kinds.figures import Figure
from prefloop.spec.records import ENDED, Job

Fields = dict[str, Any]

_BY_A_SCORER = ("judge", "judge_win_rate", "win_rate", "controlled_win_rate", "reward", "pass_at_1", "pass_at_k")
_AGAINST_A_MODEL = ("judge_win_rate", "win_rate", "controlled_win_rate", "accuracy_gain")
_FOR_EACH_TOKEN = ("loss", "token_accuracy")
_TOKENS = ("model.base", "model.tokenizer", "model.format", "model.template", "data.max_length")
# These change no score.
_PLUMBING = ("name", "timeout_seconds", "memory_mb", "processes", "concurrency", "wait_seconds", "repeat")


class Comparison(Described):
    jobs: list[Job]
    differences: dict[str, list[Any]]
    """Each field in which the specs differ, by its dotted path, with each job's value. Models are as pinned."""
    figures: dict[str, list[float | None]]
    """The main results of each job that has succeeded."""
    ranked_by: str | None = None
    best: str | None = None
    """A job's id. None where fewer than two have succeeded, or their results do not measure the same thing."""
    notes: list[str] = []
    """Why none is best, or why to doubt the one that is."""


def compare(jobs: Sequence[Job], same_rows: Callable[[set[str]], bool]) -> Comparison:
    """`same_rows` says whether datasets hold the same, as two uploads of one file do."""
    results = {job.id: job.result.metrics for job in jobs if job.status == "succeeded" and job.result}
    names = dict.fromkeys(figure.name for job in jobs if job.kind in KINDS for figure in KINDS[job.kind].figures)
    figures = {name: [results.get(job.id, {}).get(name) for job in jobs] for name in names}
    comparison = Comparison(
        jobs=list(jobs),
        differences=_differences([_fields(job) for job in jobs]),
        figures={name: values for name, values in figures.items() if set(values) != {None}},
    )
    _rank(comparison, results, same_rows)
    if unfinished := sum(job.status not in ENDED for job in jobs):
        comparison.notes.append(f"{unfinished} of {len(jobs)} jobs {'has' if unfinished == 1 else 'have'} yet to end.")
    return comparison


def _rank(comparison: Comparison, results: dict[str, dict[str, float]], same_rows: Callable[[set[str]], bool]) -> None:
    done, notes = [job for job in comparison.jobs if job.id in results], comparison.notes
    if len(done) < 2:
        notes.append("None is marked best, since fewer than two have succeeded.")
    elif len({job.kind for job in done}) > 1:
        notes.append("None is marked best, since the jobs are of different kinds. Test their models with `evaluate`.")
    elif (figure := headline(done[0].kind, _common(list(results.values())))) is None:
        notes.append("None is marked best, since no held-out figure is common to all. Give them the same `data.eval`.")
    elif fields := _other_measures(done, figure, same_rows):
        notes.append(
            f"None is marked best, since `{figure.name}` measures something else in each: they differ in "
            f"{', '.join(fields[:5])}{', …' * (len(fields) > 5)}. Test their models with `evaluate` on one dataset."
        )
    else:
        order = sorted(results, key=lambda job: results[job][figure.name], reverse=figure.better == "higher")
        comparison.ranked_by, comparison.best = figure.name, order[0]
        notes += _doubts(figure.name, [results[job] for job in order])


def _common(results: list[dict[str, float]]) -> dict[str, float]:
    return {name: value for name, value in results[0].items() if all(name in each for each in results)}


def _doubts(name: str, ranked: list[dict[str, float]]) -> Iterator[str]:
    best, others = ranked[0], [each[name] for each in ranked[1:]]
    low, high = best.get(f"{name}_low"), best.get(f"{name}_high")
    if best[name] == others[0]:
        yield f"{1 + others.count(best[name])} jobs tie on `{name}`, and the first of them is marked."
    elif low is None or high is None:
        yield f"`{name}` has no interval, so a small lead may be chance."
    elif near := sum(low <= value <= high for value in others):
        yield (
            f"The lead may be chance: the best's 95% interval, {low:.4g} to {high:.4g}, also holds the `{name}` of "
            f"{near} other job{'s' * (near > 1)}."
        )


def _other_measures(jobs: list[Job], figure: Figure, same_rows: Callable[[set[str]], bool]) -> list[str]:
    """The fields that define the figure, and differ."""
    measures = []
    for job in jobs:
        sections = tuple(f"{section}." for section in _defining(job, figure))
        fields = _fields(job).items()
        measures.append({path: value for path, value in fields if f"{path}.".startswith(sections)})
    return [
        path
        for path, values in _differences(measures).items()
        if path.rpartition(".")[2] not in _PLUMBING and not (all(map(is_dataset_id, values)) and same_rows(set(values)))
    ]


def _defining(job: Job, figure: Figure) -> Iterator[str]:
    spec, data = job.spec, job.spec["data"]
    yield from ("data.eval", "evaluation.max_rows", "evaluation.max_prompts", "data.long_rows")
    if data.get("eval") is None:
        yield from ("data.train", "data.eval_fraction", "data.eval_split", "train.seed")
    if spec["evaluation"].get("max_rows"):  # the seed draws the sample
        yield from ("train.seed", "seed")
    if data.get("long_rows") == "drop":
        yield "data.max_length"
    if figure.name in _BY_A_SCORER:
        by_judge = figure.name.startswith("judge") or "rewards" not in spec
        yield from ("judge",) if by_judge else ("rewards", "combine")
    if figure.name in _AGAINST_A_MODEL:
        yield "baseline" if spec.get("baseline") else "model.base"
    if KINDS[job.kind].makes == "policy" and figure.name in (*_FOR_EACH_TOKEN, "reward_margin", "pass_at_k"):
        yield from (job.kind, *_TOKENS)  # the section of its loss, such as `dpo` with its beta


def _fields(job: Job) -> Fields:
    # A chat tool's URL is a key to its channel.
    return {path: value for path, value in _leaves(job.spec, "") if not path.startswith("notify.")} | job.pins


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and (path == "data.train.mix" or any(isinstance(each, Mapping) for each in value)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}" if path else name)
    elif value is not None:
        yield path, value


def _differences(specs: list[Fields]) -> dict[str, list[Any]]:
    columns = {path: [spec.get(path) for spec in specs] for path in {path: None for spec in specs for path in spec}}
    return {path: values for path, values in columns.items() if any(value != values[0] for value in values)}
