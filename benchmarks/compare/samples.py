"""The fixed sample of a file, stored for Prefloop's trainer and tokenised for the peer by the same renderer."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from benchmarks.compare.plan import (
    PPO_MINIBATCH,
    PPO_PROMPT_TOKENS,
    SAMPLE_DATASET,
    WARM_UP_DATASET,
    WARM_UP_ROWS,
    BenchmarkError,
    Row,
    Work,
)
from prefloop.data.intake import encode_row, ingest_file
from prefloop.data.unpair import unpair
from prefloop.rendering.renderer import Renderer
from prefloop.spec import rows as canonical
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.rows import replies_of
from prefloop.spec.scoring import PairInput
from prefloop.storage.datasets import StoredDataset, write_dataset
from prefloop.storage.layout import Layout

BEST_OF = 4
SHORT_TEXT_TOKENS = 24
_REQUESTS_PER_ROW = 4

Group = Sequence[canonical.Row]
Sampled = list[tuple[canonical.Row, Row]]


def shuffled_prompts(dataset: StoredDataset, seed: int) -> list[list[canonical.Row]]:
    """Each prompt's rows, with the prompts in a seeded order."""
    groups: dict[int, list[canonical.Row]] = {}
    for row in dataset:
        groups.setdefault(canonical.prompt_key(row.prompt), []).append(row)
    return random.Random(seed).sample(list(groups.values()), len(groups))


def store(like: StoredDataset, rows: Group, folder: Path) -> None:
    report = like.report.model_copy(update={"rows": len(rows)})
    write_dataset(folder, enumerate(map(encode_row, rows), start=1), lambda: report)


def draw(work: Work, file: Path, renderer: Renderer, layout: Layout, *, count: int, seed: int) -> list[Row]:
    """At least `count` rows, shortest first. For a training job they are also stored under `layout`."""
    dataset = ingest_file(file, layout.dataset("ds_file"), IntakeOptions())
    if work == "kto" and dataset.kind == "pairs":
        dataset = unpair(dataset, layout.dataset("ds_unpaired"))
    if (work == "reward-model" and dataset.kind != "pairs") or (work != "ppo" and dataset.kind == "prompts"):
        raise BenchmarkError(f"{file} holds {dataset.kind}, which `{work}` cannot use. Name a file of pairs.")
    groups = shuffled_prompts(dataset, seed)
    if work == "best-of":
        return _enough(file, _rankings(groups, renderer), -(-count // BEST_OF), f"prompts with {BEST_OF} replies")
    if work == "clients":
        return _enough(file, _short_texts(groups, renderer), count * _REQUESTS_PER_ROW, "distinct replies")
    if work == "ppo" and count > PPO_MINIBATCH and count % PPO_MINIBATCH:
        raise BenchmarkError(f"TRL needs whole minibatches. Make --rows a multiple of {PPO_MINIBATCH}.")
    sampled: Sampled = []
    for group in groups:
        sampled += _prompt(group, renderer) if work == "ppo" else _whole_rows(group, renderer)
        if len(sampled) >= count:
            break
    else:
        raise BenchmarkError(f"{file} has only {len(sampled)} rows that are short enough. Lower --rows.")
    sampled.sort(key=lambda each: each[1].longest)
    store(dataset, [row for row, _ in sampled], layout.dataset(SAMPLE_DATASET))
    store(dataset, [row for row, _ in sampled[:WARM_UP_ROWS]], layout.dataset(WARM_UP_DATASET))
    return [ids for _, ids in sampled]


def _enough(file: Path, rows: Iterator[Row], count: int, what: str) -> list[Row]:
    if len(taken := list(islice(rows, count))) < count:
        raise BenchmarkError(f"{file} has {len(taken)} usable {what}, and {count} are needed. Lower --rows.")
    return sorted(taken, key=lambda row: row.longest)


def _whole_rows(group: Group, renderer: Renderer) -> Sampled:
    """Those that need no cut, since the two sides would cut them differently."""
    sampled: Sampled = []
    for row, texts in zip(group, renderer.encode_many([(row.prompt, replies_of(row)) for row in group]), strict=True):
        if not any(text.cut for text in texts) and len({text.ids for text in texts}) == len(texts):
            ids, label = [list(text.ids) for text in texts], getattr(row, "label", True)
            sampled.append((row, Row(texts=ids, reply_start=max(texts[0].reply_start, 1), label=label)))
    return sampled


def _prompt(group: Group, renderer: Renderer) -> Sampled:
    prompt = renderer.encode_prompt(group[0].prompt, limit=PPO_PROMPT_TOKENS)
    return [] if prompt.cut else [(group[0], Row(texts=[list(prompt.ids)]))]


def _rankings(groups: Sequence[Group], renderer: Renderer) -> Iterator[Row]:
    for group in groups:
        prompt, replies = group[0].prompt, list(dict.fromkeys(reply for row in group for reply in replies_of(row)))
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
        start = renderer.tokenizer.encode(replies_of(group[0])[0], add_special_tokens=False)[:SHORT_TEXT_TOKENS]
        if (text := renderer.decode(start)) not in seen:
            seen.add(text)
            tokens = renderer.encode_text(text, add_special_tokens=renderer.text_format.mode != "chat")
            yield Row(texts=[list(tokens.ids)], inputs=[{"text": text}])
