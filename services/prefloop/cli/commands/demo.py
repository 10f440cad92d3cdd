"""`prefloop demo`: the whole loop, on a platform that it starts itself."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import typer

from prefloop.cli.launcher import running_platform
from prefloop.cli.output import err, out, print_fields, print_table
from prefloop.client import Client, JobFailed
from prefloop.client.specs import with_dataset_ids
from prefloop.errors import PrefloopError
from prefloop.settings import Settings
from prefloop.spec.documents import read_document
from prefloop.spec.records import Job, JobResult
from prefloop.terminal import duration, plain

_PROMPT = "I thought this film was"
_REPLIES = [" a joy to watch, with a wonderful cast.", " a dull mess, and a waste of an evening."]
_REPLIES_SHOWN = 3
_LOG_LINES_SHOWN = 20

Home = Annotated[
    Path | None,
    typer.Option(
        help="Keep the jobs and models here. Default: a temporary folder, removed at the end.", file_okay=False
    ),
]


_SPECS = Path(__file__).parents[2] / "demo" / "specs"


class DemoSpecs(NamedTuple):
    kto: dict[str, Any]
    reward_model: dict[str, Any]
    ppo: dict[str, Any]


class _Trained(NamedTuple):
    job: Job
    result: JobResult


def read_specs() -> DemoSpecs:
    """The shipped specs, with absolute paths to their data."""
    documents = [read_document((_SPECS / f"{kind}.yaml").read_bytes()) for kind in DemoSpecs._fields]
    return DemoSpecs(*(with_dataset_ids(each, _SPECS, lambda local: str(local.data)) for each in documents))


def demo(home: Home = None) -> None:
    """Ship a model tuned on thumbs, tune it further against a reward model, and promote that if it proves better."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    specs, started = read_specs(), time.monotonic()
    live = specs.ppo["model"]["base"]
    out.print("Starting the API, a worker and the reward server. A first run downloads about 700 MB of models.")
    with _platform(home) as client:
        _heading("1/4  A first version, by KTO on thumbs up and down")
        kto = _train(client, specs.kto)
        _show_replies(client, kto)

        _heading("2/4  A reward model, from pairs")
        reward = _train(client, specs.reward_model)
        _show_scores(client, reward.result)

        _heading(f"3/4  A second version, by PPO from {live} against that reward model")
        ppo = _train(client, specs.ppo)
        _show_replies(client, ppo)

        _heading("4/4  The gate")
        print_table(
            ["Model", "On held-out prompts", "Before", "After"],
            [
                [kto.result.model, "replies judged positive", *_shares(kto.result, "judge_positive_share")],
                [reward.result.model, "pairs ranked right", *_shares(reward.result, "accuracy")],
                [ppo.result.model, "replies judged positive", *_shares(ppo.result, "judge_positive_share")],
            ],
        )
        _show_release(client, ppo.result, live)

    _heading(f"Done in {duration(time.monotonic() - started)}")
    if home is None:
        out.print("To keep the models next time, run: prefloop demo --home DIR")
    else:
        out.print(plain(f"To go on with these models, run: prefloop up --home {home}"), soft_wrap=True)


@contextmanager
def _platform(home: Path | None) -> Iterator[Client]:
    with ExitStack() as stack:
        home = (home or Path(stack.enter_context(TemporaryDirectory(prefix="prefloop-demo-")))).expanduser().absolute()
        # Named outright, since the environment or `.env` may point at a real deployment's database, broker and bucket.
        embedded = {
            "PREFLOOP_DATABASE_URL": f"sqlite:///{home / 'prefloop.db'}",
            "PREFLOOP_BROKER_URL": f"sqla+sqlite:///{home / 'broker.db'}",
            "PREFLOOP_STORAGE_URL": "home",
        }
        platform = stack.enter_context(running_platform(home, environment=embedded))
        yield stack.enter_context(Client(platform.url, platform.reward_url, Settings(home=home).api_key_text))


def _train(client: Client, spec: dict[str, Any]) -> _Trained:
    job = client.submit(spec)
    try:
        result = client.wait(job).result
    except JobFailed:
        # Shown now, since a temporary home takes its logs with it.
        for line in client.logs(job).splitlines()[-_LOG_LINES_SHOWN:]:
            err.print(plain(line), style="dim", soft_wrap=True)
        raise
    except KeyboardInterrupt:
        with suppress(PrefloopError):
            client.cancel(job)  # or it would run at the next start on the same home
        raise
    assert result is not None
    return _Trained(job, result)


def _show_scores(client: Client, reward: JobResult) -> None:
    scored = client.score(reward.model, [{"prompt": _PROMPT, "response": reply} for reply in _REPLIES])
    out.print(f"\nTwo texts, scored by {scored.model} on the reward server:")
    rows = zip(scored.scores, _REPLIES, strict=True)
    print_table(["Score", "Text"], [[f"{score:+.2f}", _PROMPT + reply] for score, reply in rows])


def _show_replies(client: Client, trained: _Trained) -> None:
    job, result = trained
    step = int(result.metrics["published_step"])
    table = json.loads(client.read_artifact(job, f"replies-eval-step-{step}.json"))
    for values in table["rows"][:_REPLIES_SHOWN]:
        row = dict(zip(table["columns"], values, strict=True))
        out.print()
        print_fields({when: _one_line(row["prompt"] + row[when]) for when in ("before", "after")})
    before, after = _shares(result, "judge_positive_share")
    out.print(
        f"\nThe judge calls {before} of the replies positive before and {after} after, "
        f"at {result.metrics['kl']:.1f} nats from the starting model."
    )


def _show_release(client: Client, result: JobResult, live: str) -> None:
    assert result.promotion is not None
    out.print(plain(f"\n{result.promotion.message}"))
    answer = client.chat(live, _PROMPT, max_tokens=16, seed=0)
    out.print(f"\nAsked as {live}, {answer.model} replies:")
    out.print(_one_line(_PROMPT + (answer.choices[0].message.content or "")))


def _one_line(text: str) -> str:
    return " ".join("".join(each for each in text if each.isprintable() or each.isspace()).split())


def _shares(result: JobResult, metric: str) -> tuple[str, str]:
    return f"{result.metrics[f'start_{metric}']:.0%}", f"{result.metrics[metric]:.0%}"


def _heading(text: str) -> None:
    out.print(f"\n{text}", style="bold")
