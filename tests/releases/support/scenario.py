"""What a release is made to do when it is frozen: the datasets and jobs of its home."""

import json
import time
from contextlib import suppress

import psutil

from tests.releases.support.release import BASE_MODEL
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

_COMMIT = "1" * 40
_LORA = {"r": 2, "alpha": 4}
_QUESTIONS = [f"What is {n} + {n % 3}?" for n in range(10)]
_CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Ça va ? 你好"}]
_PAIRS = [
    *({"prompt": text, "chosen": f"It is {n + n % 3}.", "rejected": "No."} for n, text in enumerate(_QUESTIONS)),
    {"prompt": _CHAT, "chosen": "Oui 👍", "rejected": "Non.\n", "margin": 0.5, "rater": "007"},
    {"prompt": "A tie", "chosen": "Same.", "rejected": "Same."},
]
_LABELS = [
    f'{text},"It is {n + n % 3}, I think.",up\n{text},No.,down\n' + f"{text},Go away.,down\n" * (n % 2)
    for n, text in enumerate(_QUESTIONS)
]
_FILES = {
    "pairs.jsonl": "".join(json.dumps(row) + "\n" for row in _PAIRS),
    "labels.csv": "prompt,completion,label\n" + "".join(_LABELS),
    "prompts.txt": "".join(f"Tell me about {n}.\n" for n in range(21)),
}


def write_base_model(hub):
    """In a hub cache, so that jobs and models name it by an id and not by a path."""
    repository = hub / f"models--{BASE_MODEL.replace('/', '--')}"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    tiny_model(repository / "snapshots" / _COMMIT, chat=True, tie_word_embeddings=True, **sizes)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(_COMMIT)


def job_specs(pairs, labels, prompts):
    """In the order of submission. A job that is cancelled is stopped at its first `save_every`."""
    small = {"max_length": 96, "eval_fraction": 0.2}
    samples = {"evaluation": {"samples": 2}, "generation": {"max_new_tokens": 8}}
    reward_model = {
        "kind": "reward_model",
        "train": {"max_steps": 4, "batch_size": 4, "learning_rate": 0.01, "keep_checkpoints": 1},
    }
    return {
        "full": reward_model | {"name": "full", "model": {"base": BASE_MODEL}, "data": {"train": pairs} | small},
        "lora": reward_model
        | {"name": "lora", "model": {"base": BASE_MODEL, "lora": _LORA}}
        | {"data": {"train": pairs, "max_length": 96, "eval_fraction": 0}},
        "kto": {
            "kind": "kto",
            "name": "kto",
            "model": {"base": BASE_MODEL},
            "data": {"train": labels} | small,
            # The larger epsilon keeps Adam from magnifying a CPU's rounding of the smallest gradients.
            "train": {"max_steps": 12, "batch_size": 6, "learning_rate": 0.003, "adam_epsilon": 1e-5}
            | {"save_every": 5, "eval_every": 4, "keep_checkpoints": 1},
            **samples,
        },
        "ppo": {
            "kind": "ppo",
            "name": "ppo",
            "model": {"base": BASE_MODEL, "lora": _LORA},
            "data": {"train": prompts} | small,
            "rewards": [{"model": "full"}, {"rule": "regex", "pattern": "[a-z]", "normalize": True}],
            "ppo": {"epochs": 1, "normalize_scores": True, "missing_eos_penalty": 1, "kl_target": 6, "kl_horizon": 64},
            # With such betas Adam follows the mean of all gradients so far. The last steps then go where its
            # stored state sends them, whichever replies they sample.
            "train": {"max_steps": 26, "batch_size": 16, "learning_rate": 0.003, "adam_betas": [0.999, 0.999]}
            | {"save_every": 24, "eval_every": 24, "keep_checkpoints": 1, "publish": "last"},
            **samples,
        },
        # Its version of `full` must not take the place of the one that the PPO job has pinned.
        "queued": reward_model | {"name": "full", "model": {"base": "lora"}, "data": {"train": pairs} | small},
    }


class Scenario:
    def __init__(self, services):
        self.services = services
        datasets = [services.post("/v1/datasets", files={"file": file})["id"] for file in _FILES.items()]
        self.specs = job_specs(*datasets)
        self.submissions = []

    def submit(self, name):
        request = {"json": self.specs[name], "headers": {"Idempotency-Key": name}}
        self.submissions.append({"method": "POST", "url": "/v1/jobs"} | request)
        return self.services.post("/v1/jobs", **request)["id"]

    def run(self, name):
        job = self.services.wait(self.submit(name))
        assert job["status"] == "succeeded", job["error"]
        return job

    def run_and_cancel(self, name, worker):
        """A tiny job would be over before a cancel reached it, so its trainer is paused meanwhile."""
        services, train = self.services, self.specs[name]["train"]
        job_id = self.submit(name)
        url, checkpoint = f"/v1/jobs/{job_id}", services.checkpoint_folder(job_id, 1, train["save_every"])
        wait_until(lambda: services.get(url)["status"] != "queued")
        deadline = time.monotonic() + 240
        while not checkpoint.exists():
            assert time.monotonic() < deadline, services.get(url)
            time.sleep(0.001)
        trainers = psutil.Process(worker.pid).children()
        for trainer in trainers:
            trainer.suspend()
        services.post(f"{url}/cancel")
        time.sleep(2)
        for trainer in trainers:
            with suppress(psutil.NoSuchProcess):
                trainer.resume()
        assert services.wait(job_id)["status"] == "cancelled"
        wait_until(lambda: not any(each["jobs"] for each in services.list("/v1/workers")))
        step = services.list(f"{url}/checkpoints")[0]["step"]
        assert step < train["max_steps"], f"The {name} job was cancelled too late. Try again on a quieter machine."
