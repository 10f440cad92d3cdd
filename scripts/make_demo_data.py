"""Make the demo's model-labelled film-review data: `python scripts/make_demo_data.py`.

distilgpt2 continues short neutral openings, and an SST-2 sentiment classifier ranks and labels the results.
"""

import argparse
import csv
import itertools
import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

WRITER = "distilbert/distilgpt2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FOLDER = Path(__file__).resolve().parents[1] / "services/prefloop/demo/data"

TRAINING_OPENINGS = 500
HELD_OUT_OPENINGS = 100
SAMPLES_PER_OPENING = 3
LABELLED_PER_OPENING = 2
NEW_TOKENS = 16
BATCH_SIZE = 100

WORKS = ["film", "movie", "sequel", "remake", "thriller", "comedy", "drama", "documentary"]
PARTS = ["plot", "script", "acting", "ending", "dialogue", "pacing", "story", "cast", "editing", "premise"]
ABOUT_A_WORK = [
    "I thought this {work} was",
    "I watched this {work} and",
    "I rented this {work} and",
    "To me, this {work}",
    "Honestly, this {work} is",
    "In short, the {work}",
    "As a {work}, it",
    "Half of this {work} is",
    "By the end, the {work}",
    "The rest of the {work}",
]
ABOUT_A_PART = [
    "I thought the {part} was",
    "Honestly, the {part} is",
    "To me, the {part}",
    "As for the {part},",
    "Frankly, the {part} was",
    "Most of the {part} is",
]
ABOUT_BOTH = [
    "The {part} in this {work}",
    "The {part} of the {work}",
    "This {work}'s {part} was",
    "The {work}'s {part} seems",
    "That {work}'s {part} felt",
    "In this {work} the {part}",
]


@dataclass(frozen=True)
class Snippet:
    opening: str
    continuation: str
    log_odds: float
    """The classifier's positive logit less its negative one, for the whole text."""


def all_openings() -> list[str]:
    templates = ABOUT_A_WORK + ABOUT_A_PART + ABOUT_BOTH
    combinations = itertools.product(templates, WORKS, PARTS)
    return sorted({template.format(work=work, part=part) for template, work, part in combinations})


def continue_texts(openings: list[str]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(WRITER, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(WRITER)
    continuations = []
    for start in range(0, len(openings), BATCH_SIZE):
        inputs = tokenizer(openings[start : start + BATCH_SIZE], return_tensors="pt", padding=True)
        ids = model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )
        continuations += tokenizer.batch_decode(ids[:, -NEW_TOKENS:], clean_up_tokenization_spaces=False)
    return continuations


def positive_log_odds(texts: list[str]) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(CLASSIFIER)
    model = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    positive, negative = model.config.label2id["POSITIVE"], model.config.label2id["NEGATIVE"]
    log_odds = []
    for start in range(0, len(texts), BATCH_SIZE):
        logits = model(**tokenizer(texts[start : start + BATCH_SIZE], return_tensors="pt", padding=True)).logits
        log_odds += (logits[:, positive] - logits[:, negative]).tolist()
    return log_odds


@torch.inference_mode()
def make_snippets(openings: list[str]) -> list[Snippet]:
    # Offline and without its files, transformers builds a tokenizer to which every word is unknown.
    praise, scorn = positive_log_odds(["A wonderful film.", "A dreadful film."])
    if not praise > 0 > scorn:
        raise SystemExit(f"{CLASSIFIER} cannot tell praise from scorn. Download it again, with its tokenizer.")
    continuations = continue_texts(openings)
    log_odds = positive_log_odds([opening + rest for opening, rest in zip(openings, continuations, strict=True)])
    return [Snippet(*fields) for fields in zip(openings, continuations, log_odds, strict=True)]


def write_pairs(path: Path, groups: list[list[Snippet]]) -> None:
    """Each opening's most positive continuation against its least positive."""
    with path.open("w", encoding="utf-8") as file:
        for group in groups:
            worst, *_, best = sorted(group, key=lambda snippet: snippet.log_odds)
            row = {"prompt": best.opening, "chosen": best.continuation, "rejected": worst.continuation}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def write_thumbs(path: Path, snippets: list[Snippet]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["prompt", "completion", "label"])
        writer.writerows([s.opening, s.continuation, "up" if s.log_odds > 0 else "down"] for s in snippets)
    print(f"{path.name}: {len(snippets)} rows, {sum(s.log_odds > 0 for s in snippets)} up")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(arguments.seed)

    openings = random.Random(arguments.seed).sample(all_openings(), TRAINING_OPENINGS + HELD_OUT_OPENINGS)
    training, held_out = openings[:TRAINING_OPENINGS], openings[TRAINING_OPENINGS:]
    (folder / "prompts.txt").write_text("".join(f"{opening}\n" for opening in training), encoding="utf-8")

    snippets = make_snippets([opening for opening in training for _ in range(SAMPLES_PER_OPENING)] + held_out)
    count = TRAINING_OPENINGS * SAMPLES_PER_OPENING
    groups = [snippets[start : start + SAMPLES_PER_OPENING] for start in range(0, count, SAMPLES_PER_OPENING)]
    write_pairs(folder / "pairs.jsonl", groups)
    write_thumbs(folder / "thumbs.csv", [snippet for group in groups for snippet in group[:LABELLED_PER_OPENING]])
    write_thumbs(folder / "held_out.csv", snippets[count:])


if __name__ == "__main__":
    main()
