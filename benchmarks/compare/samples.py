"""The fixed sample of a file, stored for Prefloop's trainer and tokenised for the peer by the same renderer."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks.compare.plan import (
    GRPO_NEW_TOKENS,
    MAX_LENGTH,
    PPO_MINIBATCH,
    PPO_PROMPT_TOKENS,
    SAMPLE_DATASET,
    WARM_UP_DATASET,
    BenchmarkError,
    Row,
    Work,
    warm_up_indices,
)
from prefloop.data.intake import encode_row, ingest_file
from prefloop.data.unpair import unpair
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import Screen
from prefloop.rendering.tokens import Tokens
from prefloop.spec import rows as canonical
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import KINDS
from prefloop.spec.rows import replies_of, reply_text, reply_turns
from prefloop.spec.scoring import PairInput
from prefloop.storage.datasets import StoredDataset, write_dataset
from prefloop.storage.layout import Layout

BEST_OF = 4
SHORT_TEXT_TOKENS = 24
_REQUESTS_PER_ROW = 4
_READS = {name.replace("_", "-"): kind.reads for name, kind in KINDS.items()}

Group = Sequence[canonical.Row]
Sampled = list[tuple[canonical.Row, Row]]


@dataclass(frozen=True)
class Selection:
    count: int
    seed: int
    rows_per_prompt: int | None = None
    multi_turn: bool = False


def shuffled_prompts(dataset: StoredDataset, seed: int) -> list[list[canonical.Row]]:
    """Each prompt's rows, with the prompts in a seeded order."""
    groups: dict[int, list[canonical.Row]] = {}
    for row in dataset:
        groups.setdefault(canonical.prompt_key(row.prompt), []).append(row)
    return random.Random(seed).sample(list(groups.values()), len(groups))


def store(like: StoredDataset, rows: Group, folder: Path) -> None:
    report = like.report.model_copy(update={"rows": len(rows)})
    write_dataset(folder, enumerate(map(encode_row, rows), start=1), lambda: report)


def draw(work: Work, file: Path, renderer: Renderer, layout: Layout, selection: Selection) -> list[Row]:
    """At least `selection.count` rows, shortest first. For a training job they are also stored under `layout`."""
    count = selection.count
    dataset = ingest_file(file, layout.dataset("ds_file"), IntakeOptions())
    if work == "kto" and dataset.kind == "pairs":
        dataset = unpair(dataset, layout.dataset("ds_unpaired"))
    if dataset.kind not in _READS.get(work, ("pairs", "labels")):
        raise BenchmarkError(f"{file} holds {dataset.kind}, which `{work}` cannot use. Name a file of pairs.")
    groups = shuffled_prompts(dataset, selection.seed)
    if selection.multi_turn:
        groups = [group for group in groups if _is_multi_turn(group[0].prompt)]
    if work == "best-of":
        return _enough(file, _rankings(groups, renderer), -(-count // BEST_OF), f"prompts with {BEST_OF} replies")
    if work == "clients":
        return _enough(file, _short_texts(groups, renderer), count * _REQUESTS_PER_ROW, "distinct replies")
    if work == "ppo" and count > PPO_MINIBATCH and count % PPO_MINIBATCH:
        raise BenchmarkError(f"TRL needs whole minibatches. Make --rows a multiple of {PPO_MINIBATCH}.")
    sampled: Sampled = []
    for group in groups:
        sampled += _usable(work, group, dataset, renderer)[: selection.rows_per_prompt]
        if len(sampled) >= count:
            break
    else:
        raise BenchmarkError(f"{file} has only {len(sampled)} such rows that are short enough. Lower --rows.")
    sampled.sort(key=lambda each: each[1].longest)
    rows = [ids for _, ids in sampled]
    store(dataset, [row for row, _ in sampled], layout.dataset(SAMPLE_DATASET))
    store(dataset, [sampled[index][0] for index in warm_up_indices(rows)], layout.dataset(WARM_UP_DATASET))
    return rows


def _is_multi_turn(prompt: canonical.Prompt) -> bool:
    return not isinstance(prompt, str) and any(turn.role == "assistant" for turn in prompt[:-1])


def _usable(work: Work, group: Group, dataset: StoredDataset, renderer: Renderer) -> Sampled:
    if work == "ppo":
        return _prompt(group, renderer, PPO_PROMPT_TOKENS)
    if work == "grpo":
        return _prompt(group, renderer, MAX_LENGTH - GRPO_NEW_TOKENS)
    if work == "sft":
        return _conversations(group, Screen(dataset, renderer, long_rows="drop", turns="assistant"))
    return _whole_rows(group, renderer, one_prompt=work == "dpo")


def _enough(file: Path, rows: Iterator[Row], count: int, what: str) -> list[Row]:
    if len(taken := list(islice(rows, count))) < count:
        raise BenchmarkError(f"{file} has {len(taken)} usable {what}, and {count} are needed. Lower --rows.")
    return sorted(taken, key=lambda row: row.longest)


def _whole_rows(group: Group, renderer: Renderer, *, one_prompt: bool) -> Sampled:
    """Those that need no cut, since the two sides would cut them differently.

    `one_prompt` is for TRL's DPO, which takes the same prompt ids for both replies, and counts all that follows them.
    """
    sampled: Sampled = []
    encoded = renderer.encode_many([(row.prompt, replies_of(row), row.variables) for row in group])
    for row, texts in zip(group, encoded, strict=True):
        if any(text.cut for text in texts) or len({text.ids for text in texts}) < len(texts):
            continue
        several_turns = any(len(reply_turns(reply)) > 1 for reply in replies_of(row))
        if one_prompt and (several_turns or len({text.ids[: max(text.reply_start, 1)] for text in texts}) > 1):
            continue
        sampled.append((row, as_row(texts, label=getattr(row, "label", True), spans=one_prompt)))
    return sampled


def _conversations(group: Group, screen: Screen) -> Sampled:
    """Each once, however many pairs it has won. Only those that are one text, since TRL would never run several."""
    entries = (entry for batch in screen.batches(enumerate(group)) for entry in batch)
    return [(entry.row, as_row(entry.texts, spans=True)) for entry in entries if len(entry.texts[0].parts) == 1]


def as_row(texts: Sequence[Tokens], *, label: bool = True, spans: bool = False) -> Row:
    return Row(
        texts=[list(text.ids) for text in texts],
        reply_start=max(texts[0].reply_start, 1),
        spans=[list(text.spans) for text in texts] if spans else [],
        label=label,
    )


def _prompt(group: Group, renderer: Renderer, limit: int) -> Sampled:
    prompt = renderer.encode_prompt(group[0].prompt, limit=limit)
    return [] if prompt.cut else [(group[0], Row(texts=[list(prompt.ids)]))]


def _rankings(groups: Sequence[Group], renderer: Renderer) -> Iterator[Row]:
    for group in groups:
        prompt = group[0].prompt
        replies = list(dict.fromkeys(reply_text(reply) for row in group for reply in replies_of(row)))
        if len(replies) < BEST_OF:
            continue
        texts = renderer.encode(prompt, replies[:BEST_OF])
        if not any(text.cut for text in texts):
            inputs = [PairInput(prompt=prompt, response=reply).model_dump() for reply in replies[:BEST_OF]]
            yield Row(texts=[list(text.ids) for text in texts], inputs=inputs)


def _short_texts(groups: Sequence[Group], renderer: Renderer) -> Iterator[Row]:
    """The start of one reply to each prompt. No two are equal, as Prefloop would compute those only once."""
    seen = {""}
    for group in groups:
        reply = reply_text(replies_of(group[0])[0])
        start = renderer.tokenizer.encode(reply, add_special_tokens=False)[:SHORT_TEXT_TOKENS]
        if (text := renderer.decode(start)) not in seen:
            seen.add(text)
            tokens = renderer.encode_text(text, add_special_tokens=renderer.text_format.mode != "chat")
            yield Row(texts=[list(tokens.ids)], inputs=[{"text": text}])
