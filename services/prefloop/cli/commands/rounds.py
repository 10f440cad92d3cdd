"""`prefloop rounds`"""

from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.flags import sampling as sampling_flags
from prefloop.cli.output import JsonFlag, err, print_fields, print_json, print_list
from prefloop.cli.remote import Limit, Yes, confirm_deletion, connect
from prefloop.client import Client
from prefloop.client.uploads import is_dataset_id
from prefloop.errors import PrefloopError
from prefloop.spec.rounds import DEFAULT_PROMPTS, MAX_PROMPTS, PromptCounts, Round, Share
from prefloop.terminal import plain

app = typer.Typer(help="Rating rounds, in which people vote blind on two policies' replies.", no_args_is_help=True)

RoundId = Annotated[str, typer.Argument(metavar="ROUND", help="The round's id.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the replies are sampled.")]


@app.command("open")
def open_round(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The published policy whose win rate is shown.")],
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The one that it is compared with.")],
    prompts: Annotated[str, typer.Option(help="A dataset's id, or a file to upload.")],
    collection: Annotated[str, typer.Option(help="The feedback collection that the votes go to.")],
    reward_model: Annotated[str | None, typer.Option(help="Show first the pairs on which it is least sure.")] = None,
    max_prompts: Annotated[int, typer.Option(min=1, max=MAX_PROMPTS, help="Draw this many.")] = DEFAULT_PROMPTS,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="The most in a reply. Default: 1,024.")] = None,
    temperature: sampling_flags.Temperature = 1.0,
    top_p: sampling_flags.TopP = 1.0,
    stop: sampling_flags.Stop = None,
    seed: Annotated[int, typer.Option(min=0, help="For drawing the prompts, and for sampling.")] = 0,
    wait: Wait = False,
    as_json: JsonFlag = False,
) -> None:
    """Open a round. `prefloop rounds link` then gives the address for raters."""
    sampling = {"max_tokens": max_new_tokens, "temperature": temperature, "top_p": top_p, "stop": stop or []}
    with connect() as client:
        is_uploaded = is_dataset_id(prompts)
        dataset = prompts if is_uploaded else client.upload(Path(prompts)).id
        try:
            opened = client.open_round(
                dataset,
                model,
                baseline,
                collection,
                reward_model=reward_model,
                max_prompts=max_prompts,
                sampling=sampling,
                seed=seed,
            )
        except PrefloopError as error:
            if not is_uploaded and error.status < 500:  # a refused round leaves no upload behind
                client.delete_dataset(dataset)
            raise
        _report(client, opened, wait, as_json)
    err.print(f"For the address to send to raters: prefloop rounds link {opened.id}", soft_wrap=True)


@app.command("list")
def list_rounds(limit: Limit = 50, as_json: JsonFlag = False) -> None:
    """List rounds, newest first."""
    with connect() as client:
        rounds = client.list_rounds(limit=limit or None)
    columns = ("Round", "Model", "Baseline", "Status", "Rated", "Win rate", "Created")
    rows = (
        (one.id, one.model, one.baseline, one.status, _rated(one), _share(one.win_rate), one.created_at)
        for one in rounds
    )
    print_list(rounds, columns, rows, empty="No rounds. `prefloop rounds open` opens one.", as_json=as_json)


@app.command()
def show(round_id: RoundId, wait: Wait = False, as_json: JsonFlag = False) -> None:
    """Show a round's progress, people's win rate, and how often the reward model agrees with them."""
    with connect() as client:
        found = client.get_round(round_id)
        _report(client, found, wait, as_json)


@app.command()
def link(round_id: RoundId) -> None:
    """Print the address for raters. It holds the rating key."""
    with connect() as client:
        print(plain(client.rating_link(round_id)))


@app.command()
def close(round_id: RoundId, as_json: JsonFlag = False) -> None:
    """Stop sampling, and take no more votes."""
    with connect() as client:
        _report(client, client.close_round(round_id), False, as_json)


@app.command()
def reopen(round_id: RoundId, wait: Wait = False, as_json: JsonFlag = False) -> None:
    """Go on with a closed or failed round."""
    with connect() as client:
        _report(client, client.reopen_round(round_id), wait, as_json)


@app.command()
def delete(round_id: RoundId, yes: Yes = False) -> None:
    """Delete a round and its votes. The pairs that they added stay in their collection."""
    with connect() as client:
        found = client.get_round(round_id)
        confirm_deletion(f"{found.id} ({found.model} against {found.baseline})", yes)
        client.delete_round(found)


def _report(client: Client, round: Round, wait: bool, as_json: bool) -> None:
    said = None
    for state in client.follow_round(round) if wait else ():
        round, counts = state, state.counts
        line = f"{state.id}: sampled {counts.used - counts.pending:,} of {counts.used:,} prompts. {state.error or ''}"
        if line != said and state.status == "preparing":
            err.print(plain(said := line), soft_wrap=True)
    (print_json if as_json else _print_round)(round)
    if wait and round.status == "failed":
        raise PrefloopError(f"The round failed. {round.error}")


def _print_round(round: Round) -> None:
    votes = round.votes
    cast = f"model {votes.model:,}, baseline {votes.baseline:,}, tie {votes.tie:,}, skip {votes.skip:,}"
    print_fields(
        {
            "Round": round.id,
            "Status": round.status,
            "Cause" if round.status == "failed" else "Waiting": round.error,
            "Model": round.model,
            "Baseline": round.baseline,
            "Reward model": round.reward_model,
            "Collection": round.collection,
            "Prompts": _prompts(round.counts),
            "Rated": _rated(round),
            "Raters": votes.raters,
            "Votes": cast,
            "Win rate": _share(round.win_rate),
            "Reward model agrees": _share(round.agreement),
        }
        | {f"Line {problem.line}": problem.message for problem in round.problems}
    )
    if round.reward_model and 0 < votes.rated_pairs < round.counts.pairs:
        err.print("The closest pairs came first, so these figures are not of a random sample yet.", soft_wrap=True)


def _prompts(counts: PromptCounts) -> str:
    parts = {
        "to be sampled": counts.pending,
        "to vote on": counts.pairs,
        "with equal replies": counts.equal,
        f"with an empty reply (model {counts.empty_model:,}, baseline {counts.empty_baseline:,})": counts.empty,
        "not answered": counts.failed,
    }
    listed = ", ".join(f"{count:,} {what}" for what, count in parts.items() if count)
    unscored = f". {counts.unscored:,} not scored" if counts.unscored else ""
    return f"{counts.used:,} of {counts.used + counts.unused:,} rows: {listed}{unscored}"


def _rated(round: Round) -> str:
    return f"{round.votes.rated_pairs:,} of {round.counts.pairs:,} pairs"


def _share(share: Share | None) -> str | None:
    return None if share is None else f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"
