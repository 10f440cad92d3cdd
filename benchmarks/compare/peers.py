"""Finding a peer's best setting by a short trial, and measuring it in full."""

import logging
from collections.abc import Iterator

from benchmarks.compare import machine
from benchmarks.compare.contender import run_contender
from benchmarks.compare.flops import Shape, peer_memory_bytes
from benchmarks.compare.plain_route import IN_THREADS, IN_TURN
from benchmarks.compare.plan import (
    CLIENTS,
    GRPO_GROUP,
    GRPO_SAMPLING,
    PACKING,
    PADDING_FREE,
    PPO_MINIBATCH,
    PRECOMPUTED,
    WITH_REFERENCE_CACHE,
    Plan,
    Result,
    Setting,
    Terms,
)

logger = logging.getLogger(__name__)

_MODULES = {
    "reward-model": "trl_training",
    "sft": "trl_training",
    "dpo": "trl_training",
    "kto": "trl_training",
    "ppo": "trl_ppo",
    "grpo": "trl_grpo",
    "best-of": "plain_scoring",
    "clients": "plain_route",
}
_TRIAL_ROWS = 4
_USUAL_BATCH = 8


def measure_peer(
    plan: Plan, shape: Shape, python: str, batches: list[int], sampling: str | None, notes: list[str]
) -> Iterator[Result]:
    """One result for each of `batches` or, without any, for the trial's winner and for TRL's default batch."""
    terms = plan.terms
    if terms.work == "grpo":
        # How it samples depends on the whole step, so a trial picks only the batch.
        sizes = batches or [_best_setting(plan, _candidates(terms, shape), python).batch]
        options = [GRPO_SAMPLING[sampling]] if sampling else GRPO_SAMPLING.values()
        settings = [Setting(batch=batch, option=option) for batch in sizes for option in options]
    elif batches:
        option = PRECOMPUTED if terms.epochs > 1 else None
        settings = [Setting(batch=batch, option=option) for batch in batches]
    else:
        settings = [_best_setting(plan, _candidates(terms, shape), python)]
        if terms.work == "sft" and settings[0] != Setting(batch=1):
            # It has neither padding nor a mask, which a trial on rows of like length makes too little of.
            settings.append(Setting(batch=1))
        if _MODULES[terms.work] == "trl_training" and settings[0].batch != _USUAL_BATCH:
            if _fits(terms, shape, _USUAL_BATCH):
                option = None if terms.work == "sft" else settings[0].option
                settings.append(Setting(batch=_USUAL_BATCH, option=option))
            else:
                needed = peer_memory_bytes(terms, shape, _USUAL_BATCH) / 1e9
                notes.append(f"Batch {_USUAL_BATCH} was not run: it would take an estimated {needed:.0f} GB.")
    for setting in settings:
        logger.info("Measuring the peer (%s)", str(setting) or "its only setting")
        yield from run_contender(_MODULES[terms.work], plan.model_copy(update={"settings": [setting]}), python)


def _fits(terms: Terms, shape: Shape, batch: int) -> bool:
    return peer_memory_bytes(terms, shape, batch) < machine.free_memory_bytes()


def _candidates(terms: Terms, shape: Shape) -> list[Setting]:
    if terms.work == "best-of":
        return [Setting()]
    if terms.work == "clients":
        return [Setting(option=IN_TURN), Setting(option=IN_THREADS)]
    if terms.work == "ppo":
        minibatch = min(PPO_MINIBATCH, len(terms.rows))
        return [Setting(batch=minibatch // parts) for parts in (4, 2, 1) if minibatch % parts == 0]
    if terms.work == "grpo":
        return [Setting(batch=batch) for batch in (1, 2, 4, GRPO_GROUP) if batch == 1 or _fits(terms, shape, batch)]
    smallest = 2 if terms.work == "kto" else 1  # TRL's KTO refuses a batch of 1
    on_a_cpu = (2, 4) if terms.work == "sft" else (2 * smallest,)  # a row of SFT is one text, and the others' two
    larger = on_a_cpu if terms.device == "cpu" else (4, 8, 16, 32)
    batches = [smallest, *(batch for batch in larger if _fits(terms, shape, batch))]
    if terms.work == "sft":
        unpadded = [Setting(batch=batch, option=PADDING_FREE) for batch in batches[1:]]
        return [*(Setting(batch=batch) for batch in batches), *unpadded, Setting(batch=1, option=PACKING)]
    options = [None, PRECOMPUTED] if terms.work in WITH_REFERENCE_CACHE else [None]
    return [Setting(batch=batch, option=option) for batch in batches for option in options]


def _best_setting(plan: Plan, candidates: list[Setting], python: str) -> Setting:
    """The trial runs each candidate once, on a few rows of middling length."""
    if len(candidates) == 1:
        return candidates[0]
    rows = plan.terms.rows
    count = CLIENTS if plan.terms.work == "clients" else max(_TRIAL_ROWS, *(each.batch or 0 for each in candidates))
    count = 1 if plan.terms.work == "grpo" else count
    start = max((len(rows) - count) // 2, 0)
    terms = plan.terms.model_copy(update={"rows": rows[start : start + count]})
    logger.info("Trying %d settings of the peer on %d rows", len(candidates), len(terms.rows))
    trial = plan.model_copy(update={"terms": terms, "runs": 1, "settings": candidates})
    results = run_contender(_MODULES[terms.work], trial, python)
    for result in results:
        logger.info("  %s: %.2f s", result.name, result.median_seconds)
    return min(results, key=lambda result: result.median_seconds).setting
