"""A job as an estimate sees it: its spec, its models' configs and what is known of its rows."""

from bisect import bisect
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from typing import NamedTuple

from prefloop.checks.fields import under
from prefloop.checks.models import check_lengths, require_layers, sampling, writes_replies
from prefloop.errors import ModelError, NotFound, Unavailable
from prefloop.estimate.architecture import Architecture, read_architecture
from prefloop.estimate.loads import Attention, Batching, Load
from prefloop.estimate.network import FLOAT32, HeldNetwork
from prefloop.estimate.rows import KnownRows, Texts
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop.rendering.cutting import fit_end, fit_replies
from prefloop.rendering.formats import marker_tokens
from prefloop.rendering.limits import job_max_length, prompt_limit
from prefloop.rendering.tokens import Tokens
from prefloop.settings import Settings
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds import KINDS, dataset_kinds
from prefloop.spec.kinds.work import Work
from prefloop.spec.train import default_token_budget
from prefloop.storage.model_source import CONFIG_FILE, ModelSource
from prefloop.storage.sources import resolve_model, weights_source

_MOST_SIMULATED_TOKENS = 2_000_000


class Asked(NamedTuple):
    """A reply to be sampled: which prompt it answers, and that one's length."""

    prompt: int
    length: int


@dataclass(frozen=True)
class Job:
    spec: JobSpec
    source: ModelSource
    model: Architecture
    critic: Architecture | None = None
    guesses_critic: bool = False
    rows: KnownRows = field(default_factory=KnownRows)
    on_gpu: bool = True

    @property
    def work(self) -> Work:
        return KINDS[self.spec.kind].work(self.spec)

    @property
    def max_length(self) -> int:
        return job_max_length(self.source, self.spec.data.max_length, self.model.window)

    @property
    def budget(self) -> int:
        return self.spec.requested_token_budget() or default_token_budget("cuda" if self.on_gpu else "cpu")

    @property
    def shards(self) -> int:
        return self.spec.resources.ranks if self.spec.resources.strategy == "fsdp" else 1

    @property
    def texts_per_row(self) -> int:
        """At most."""
        return 2 if dataset_kinds(self.spec)[0] == "pairs" and not self.spec.prompt_sampling() else 1

    def network(self) -> HeldNetwork:
        return self._held(self.model, writes=writes_replies(self.spec))

    def critic_network(self) -> HeldNetwork | None:
        if self.critic is None:
            return None
        lora = self.spec.model.lora and self.spec.model.lora.model_copy(update={"targets": "all-linear"})
        return replace(self._held(self.critic, writes=False), lora=lora)

    def reference(self) -> HeldNetwork | None:
        """Under one adapter, the starting policy is the policy itself. A stranger's policy has none."""
        manifest, network = self.source.manifest, self.network()
        if isinstance(self.spec, TrainingJob):
            is_apart = self.spec.model.lora is None and self.work.reference
        else:
            is_apart = manifest is not None and (manifest.weights == "full" or manifest.adapter_base is not None)
        return replace(network, trained_layers=0, lora=None) if is_apart and network.writes else None

    def _held(self, model: Architecture, *, writes: bool) -> HeldNetwork:
        options, manifest = self.spec.model, self.source.manifest
        is_wide = options.dtype == "float32" or (options.dtype == "auto" and not self.on_gpu)
        held = HeldNetwork(model, writes, FLOAT32 if is_wide else 2, self._attention(model), self.on_gpu, self.shards)
        if not isinstance(self.spec, TrainingJob):
            return replace(held, quantization=options.quantization or (manifest.quantization if manifest else None))
        return replace(
            held,
            quantization=options.quantization,
            trained_layers=min(options.train_last_layers or model.layers, model.layers),
            trains_all=options.train_last_layers is None,
            trains_tokens=bool(marker_tokens(options)),
            lora=options.lora,
            checkpoints=options.gradient_checkpointing is True,
        )

    def _attention(self, model: Architecture) -> Attention:
        options = self.spec.model
        packs = options.packing and options.attention in ("auto", "sdpa") and not model.family.is_encoder
        if options.attention == "eager" or model.family.is_eager:
            return "eager"
        tiles = isinstance(self.spec, TrainingJob) and not model.caps_attention
        if packs and options.attention == "auto" and (self.on_gpu or tiles):
            return "flex" if self.on_gpu else "tiled"
        return "eager" if model.caps_attention else "sdpa" if packs else "padded"

    def training_loads(self, attention: Attention) -> list[Load]:
        assert isinstance(self.spec, TrainingJob)
        step = self.spec.train.batch_size
        size = -(-step // -(-step // (self.work.rows_per_update or step)))
        return self._loads(
            "training", attention, self.rows.steps, size, self.texts_per_row, self.work.replies_per_prompt
        )

    def scoring_loads(self, attention: Attention) -> list[Load]:
        """Those without gradients: of a policy's reference on a whole step, and of evaluation."""
        spec, loads, texts = self.spec, [], self.texts_per_row * self.work.scored_texts
        if isinstance(spec, TrainingJob) and writes_replies(spec) and self.work.reference:
            size, group = spec.train.batch_size, self.work.replies_per_prompt
            loads += self._loads("reference", attention, self.rows.steps, size, texts, group)
        if not isinstance(spec, TrainingJob) or spec.data.evaluates:
            most = spec.evaluation.max_prompts if spec.prompt_sampling() else ROWS_IN_MEMORY
            held_out = None if self.rows.held_out is None else [self.rows.held_out]
            size, group = min(spec.evaluation.max_rows or most, most), self.work.evaluated_replies
            loads += self._loads("held out", attention, held_out, size, texts, group)
        return loads

    def prompts(self) -> list[list[Asked]]:
        """For each time that replies are sampled: one device's replies, those to the longest prompts first."""
        if (generation := sampling(self.spec)) is None:
            return []
        spec = self.spec
        occasions: list[tuple[list[Texts] | None, int, bool]] = []
        # Beside vLLM, the trainer samples only to measure a reward that is to be normalised.
        local = not spec.vllm_devices() or any(reward.normalize for _, reward in spec.reward_specs())
        if isinstance(spec, TrainingJob) and spec.prompt_sampling() and local:
            occasions += [(step, spec.train.batch_size, True) for step in self.rows.steps or ()]
            occasions = occasions or [(None, spec.train.batch_size, True)]
        if not isinstance(spec, TrainingJob) or spec.data.evaluates:
            occasions.append((self.rows.held_out, spec.evaluation.max_prompts, False))
        limit, found = prompt_limit(generation, self.max_length, self.model.window), []
        for rows, most, repeats in occasions:
            known = [limit] if rows is None else [len(ids) for ids in {_prompt(row[0])[-limit:] for row in rows}]
            most = min(most, ROWS_IN_MEMORY * spec.resources.ranks)
            lengths = known * -(-most // len(known)) if rows is None or repeats else known
            own = sorted(lengths, reverse=True)[: most : spec.resources.ranks]
            group = self.work.replies_per_prompt if repeats else self.work.evaluated_replies
            asked = chain.from_iterable([Asked(prompt, length)] * group for prompt, length in enumerate(own))
            found.append(list(islice(asked, max(ROWS_IN_MEMORY, len(own)))))
        return found

    def _loads(
        self, use: str, attention: Attention, steps: list[list[Texts]] | None, size: int, texts: int, group: int
    ) -> list[Load]:
        """`size` rows at a time, each of which is answered `group` times."""
        batching = Batching(self.budget, attention, self.spec.resources.ranks, self.on_gpu, self.shards > 1)
        length = reply = self.max_length
        if generation := self.spec.prompt_sampling():
            reply = generation.max_new_tokens
            length = prompt_limit(generation, self.max_length, self.model.window) + reply
        if steps is None or (generation and size * group * reply > _MOST_SIMULATED_TOKENS):
            return batching.assumed(size * group, texts, length, reply)
        if (key := (use, batching, length)) not in self.rows.loads:
            if group > 1:
                size, steps = _in_groups(steps, size, group, reply, room=2 * self.budget * batching.devices)
            fitted = [[self._fitted(row, place, length, texts) for place, row in enumerate(step)] for step in steps]
            updates = [step[start : start + size] for step in fitted for start in range(0, len(step), size)]
            self.rows.loads[key] = batching.cut(updates)
        return self.rows.loads[key]

    def _fitted(self, row: Texts, place: int, length: int, texts: int) -> Texts:
        """Within a limit that advice may have lowered. The replies that the job will add are made up."""
        if generation := self.spec.prompt_sampling():
            reply, given = generation.max_new_tokens, []
            prompt = fit_end(row[0], length - reply, lead=0).ids
        else:
            given = fit_replies(list(row), length, lead=0)
            reply, prompt = given[0].reply_length, _prompt(given[0])
        added = texts * len(row) // self.texts_per_row - len(given)  # a reward model's label is half a pair
        marks = range(-1 - place * texts, -1 - place * texts - added, -1)
        return (*given, *(Tokens(prompt + (mark,) * reply, len(prompt)) for mark in marks))


def _in_groups(steps: list[list[Texts]], size: int, group: int, reply: int, room: int) -> tuple[int, list[list[Texts]]]:
    """An update's size in replies, and each prompt once for each of its replies.

    Beyond `room` tokens, more would fill no larger micro-batch, so a step that has more is cut to its longest prompts.
    """
    group, found = min(group, room // reply + 1), []
    for step in sorted(steps, key=lambda step: -max((len(row[0].ids) for row in step), default=0)):
        longest = sorted(step, key=lambda row: -len(row[0].ids))
        fitting = bisect(list(accumulate(len(row[0].ids) + group * reply for row in longest)), room)
        found.append([row for row in (step if fitting == len(step) else longest[: fitting + 1]) for _ in range(group)])
        if fitting < len(step):
            break
    return size * group, found


def _prompt(text: Tokens) -> tuple[int, ...]:
    return text.ids[: text.reply_start]


def read_job(
    spec: JobSpec, source: ModelSource, critic: ModelSource | None, settings: Settings, rows: KnownRows | None = None
) -> Job:
    """Reads only configs. A critic that is not at hand is taken to have the policy's size."""
    with under("model.base"):
        model = _architecture(source, settings)
        check_lengths(spec, source, model.window)
        require_layers(spec.model.train_last_layers or 0, model.layers)
        if writes_replies(spec) and model.family.is_encoder and model.family.is_measured:
            raise ModelError(
                f"{source.name} is an encoder, which cannot write replies. Choose a causal language model."
            )
    job = Job(spec, source, model, rows=rows or KnownRows())
    if job.work.critic is None:
        return job
    return replace(job, critic=_architecture(critic or source, settings), guesses_critic=critic is None)


def find_critic(spec: JobSpec, settings: Settings) -> ModelSource | None:
    """None also where it is not at hand: an earlier job may be yet to publish it."""
    name = KINDS[spec.kind].work(spec).critic
    try:
        return resolve_model(name, settings) if name else None
    except (NotFound, Unavailable):
        return None


def _architecture(source: ModelSource, settings: Settings) -> Architecture:
    weights = weights_source(source, settings)
    return read_architecture(weights.name, weights.json(CONFIG_FILE))
