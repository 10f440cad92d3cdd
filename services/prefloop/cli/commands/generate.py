"""`prefloop generate`: one prompt on this machine, or a file of them through the reward server."""

from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.commands.local import compare
from prefloop.cli.flags import file as file_flags
from prefloop.cli.flags import sampling as sampling_flags
from prefloop.cli.flags.intake import intake_options
from prefloop.cli.output import JsonFlag
from prefloop.cli.remote import connect_rewards
from prefloop.client.chat import ChatOptions
from prefloop.errors import InvalidInput
from prefloop.spec.chat import MAX_REPLIES

_LOCAL_MAX_NEW_TOKENS = 64
# On a CPU many long replies take hours, and a request that is tried again starts them anew.
_PATIENCE_SECONDS = 12 * 3600


def generate(
    model: sampling_flags.Policy,
    prompt: Annotated[str | None, typer.Argument(metavar="PROMPT")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A file of prompts, in any format that datasets take, or -.")
    ] = None,
    replies: Annotated[
        int | None, typer.Option("-n", "--replies", min=1, max=MAX_REPLIES, help="Replies to each of a file's prompts.")
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in a reply. Default: 64, and 1,024 with --file.")
    ] = None,
    temperature: sampling_flags.Temperature = 1.0,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same replies.")] = 0,
    system: sampling_flags.System = None,
    top_p: sampling_flags.TopP = None,
    stop: sampling_flags.Stop = None,
    best_of: sampling_flags.BestOf = None,
    reward: sampling_flags.Reward = None,
    label: sampling_flags.Label = None,
    output: file_flags.Output = None,
    output_format: file_flags.OutputFormat = None,
    as_json: JsonFlag = False,
    columns: file_flags.Columns = "",
    input_format: file_flags.InputFormat = None,
    encoding: file_flags.Encoding = None,
    delimiter: file_flags.Delimiter = None,
    sheet: file_flags.Sheet = None,
    no_header: file_flags.NoHeader = False,
) -> None:
    """Sample a tuned policy's reply beside its starting model's, or with --file, replies to many prompts.

    PROMPT runs on this machine. --file uses the reward server, and writes a row for each reply.
    """
    if (prompt is None) == (file is None):
        raise InvalidInput("Give either a PROMPT or --file, as in: prefloop generate bot --file prompts.jsonl -n 4")
    reading = {"format": input_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    if file is None:
        others = {"-n": replies, "--top-p": top_p, "--stop": stop, "--best-of": best_of, "--reward": reward}
        others |= {"--label": label, "--columns": columns, "--format": output_format, "--no-header": no_header}
        given = {"--output": output, **others, "--input-format": reading.pop("format")}
        for flag, value in (given | {f"--{name}": value for name, value in reading.items()}).items():
            if value is not None and value is not False and value != "" and value != []:
                raise InvalidInput(f"{flag} needs --file. To send one prompt, pipe it to --file - instead.")
        compare(model, prompt or "", max_new_tokens or _LOCAL_MAX_NEW_TOKENS, temperature, seed, system, as_json)
        return

    from prefloop.cli.bulk.generating import generate_rows
    from prefloop.cli.bulk.prompts import GENERATING
    from prefloop.cli.bulk.reading import open_rows

    is_csv = file_flags.check_output(file, output, output_format, as_json)
    options = ChatOptions(n=replies, max_tokens=max_new_tokens, temperature=temperature, top_p=top_p, stop=stop)
    options |= ChatOptions(seed=seed, best_of=sampling_flags.best_of_option(best_of, reward, label))
    intake = intake_options(reading | {"header": no_header})
    with (
        open_rows(file, columns, intake, GENERATING) as rows,
        connect_rewards(retries=8, timeout_seconds=_PATIENCE_SECONDS) as client,
    ):
        generate_rows(client, rows, model, output, is_csv=is_csv, system=system, options=options)
