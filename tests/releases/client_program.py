"""A user's program, written against release 1: `client_program.py BASE_MODEL NAME`. It is only ever added to.

It finds the servers through the environment, and ends by printing the files of Prefloop that it has imported.
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from prefloop.client import Client, JobFailed, RewardClient
from prefloop.client.verl import compute_score
from prefloop.errors import Conflict, DataError, InvalidInput, NotFound, PrefloopError, SpecError
from prefloop.spec.records import Job
from prefloop.spec.scoring import ScoreResponse

PAIRS = [{"prompt": f"Question {n}?", "chosen": f"A good answer, {n}.", "rejected": "No."} for n in range(12)]
STEPS = 8


@contextmanager
def refused(kind, code, param=None):
    try:
        yield
    except PrefloopError as error:
        assert (type(error), error.code, error.param) == (kind, code, param), (error, error.code, error.param)
        assert error.message
    else:
        raise AssertionError(f"Nothing raised {kind.__name__}.")


def upload(client, name):
    pairs = client.upload(PAIRS, name=name, idempotency_key=name)
    assert (pairs.kind, pairs.rows, pairs.name) == ("pairs", 12, name)
    assert client.upload(PAIRS, name=name, idempotency_key=name).id == pairs.id
    assert client.get_dataset(pairs.id) in client.list_datasets()
    assert [{key: row[key] for key in PAIRS[0]} for row in client.rows(pairs)] == PAIRS

    Path("stars.csv").write_text("Q;A;stars\nHi?;Hello.;5\nHi?;Go.;1\n")
    columns = {"prompt": "Q", "completion": "A", "label": "stars"}
    labels = client.upload("stars.csv", columns=columns, desirable=[4, 5], undesirable=[1, 2])
    assert [(row["line"], row["label"]) for row in client.rows(labels)] == [(2, True), (3, False)]
    client.delete_dataset(labels)
    with refused(NotFound, "dataset_not_found"):
        client.get_dataset(labels)
    Path("empty.jsonl").touch()
    with refused(DataError, "invalid_data", "file"):
        client.upload("empty.jsonl")
    return pairs


def check_spec(client, spec):
    Path("pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    Path("spec.json").write_text(json.dumps(spec | {"data": {"train": "pairs.jsonl"}}))
    dry_run = client.dry_run("spec.json")
    assert dry_run.spec["train"]["schedule"] == "linear"
    assert dry_run.preview.datasets[0].report.kept == 12
    assert "A good answer" in dry_run.preview.datasets[0].examples[0].texts[0].reply
    with refused(SpecError, "invalid_spec", "train.epoch"):
        client.submit(spec | {"train": {"epoch": 2}})


def train(client, spec):
    job = client.submit(spec, idempotency_key=spec["name"])
    assert isinstance(job, Job)
    assert client.submit(spec, idempotency_key=spec["name"]).id == job.id
    with refused(Conflict, "in_use"):
        client.delete_job(job)

    follower = client.submit(spec, after=[job])
    assert follower.waiting.code == "after"
    assert client.cancel(follower).status == "cancelled"
    with refused(JobFailed, "cancelled"):
        client.wait(follower, progress=False)
    assert client.resume(follower, max_steps=STEPS + 1).spec["train"]["max_steps"] == STEPS + 1
    client.cancel(follower)
    client.delete_job(follower)

    events = list(client.events(job, follow=True))
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert {"started", "checkpoint_saved", "published"} <= {event.code for event in events}
    assert list(client.events(job, after=2)) == events[2:]
    job = client.wait(job)
    assert (job.result.model, job.progress.step) == (f"{spec['name']}@1", STEPS)
    assert job.result.metrics["accuracy"] == 1
    assert client.list_jobs(status="succeeded", kind="reward_model", name=spec["name"]) == [client.get_job(job.id)]
    assert [worker.devices[0].id for worker in client.list_workers()] == ["cpu"]
    return job


def read_results(client, job):
    (loss,) = client.metrics(job, "train/loss").values()
    assert loss.steps == list(range(1, STEPS + 1))
    assert loss.values[-1] < loss.values[0]
    assert client.metrics(job, max_points=2)["train/loss"].steps == [1, STEPS]
    assert "".join(client.follow_logs(job)) == client.logs(job) != ""
    plot = next(artifact for artifact in client.list_artifacts(job) if artifact.media_type == "image/png")
    assert client.read_artifact(job, plot.name).startswith(b"\x89PNG")

    version = client.get_version(job.name)
    assert (version.kind, version.weights, version.lineage.job_id) == ("reward_model", "lora", job.id)
    assert client.list_models(name=job.name) == client.get_model(job.name).versions == [version]
    folder = client.download_model(version.id, "model")
    assert {"prefloop.json", "head.safetensors", "adapter_model.safetensors"} <= {f.name for f in folder.iterdir()}

    (checkpoint,) = client.list_checkpoints(job)
    copy = client.publish(job, step=checkpoint.step, name=f"{job.name}-copy")
    client.delete_model(copy.id)
    with refused(NotFound, "model_not_found"):
        client.get_model(copy.id)


def score(client, name):
    prompt, good, bad = PAIRS[0].values()
    answer = client.score(name, [{"prompt": prompt, "response": response} for response in (bad, good)])
    assert isinstance(answer, ScoreResponse)
    assert answer.model == f"{name}@1"
    assert [result.index for result in client.rank(name, prompt, [bad, good]).results] == [1, 0]
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": good}]
    same = [
        *client.score(name, [{"messages": messages}]).scores,
        *client.reward_function(name)(prompts=[prompt], completions=[good]),
        compute_score("data", good, None, {"prompt": prompt}, model=name),
    ]
    assert all(abs(each - answer.scores[1]) < 1e-4 for each in same), same

    long = [{"prompt": "Long. " * 99, "response": good}]
    assert client.score(name, long, truncate=True, normalize=True).usage.prompts_cut == 1
    with refused(InvalidInput, "input_too_long", "inputs.0"):
        client.score(name, long)
    with refused(NotFound, "model_not_found"):
        client.score(f"{name}@9", long)
    with RewardClient(client.rewards.url, retries=0) as rewards:
        assert rewards.load(name).max_length == 96


def main(base, name):
    with Client() as client:
        spec = {
            "kind": "reward_model",
            "name": name,
            "model": {"base": base, "lora": {"r": 4}},
            "data": {"train": upload(client, name).id, "max_length": 96, "eval_fraction": 0.25},
            "train": {"max_steps": STEPS, "batch_size": 9, "learning_rate": 0.02},
        }
        check_spec(client, spec)
        read_results(client, train(client, spec))
        score(client, name)
    print(*(module.__file__ for key, module in sys.modules.items() if key.split(".")[0] == "prefloop"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
