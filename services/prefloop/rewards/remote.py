"""Rewards over HTTP. Only text is sent, so a reward model's tokenizer need not be the policy's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prefloop.client.scoring import RewardClient, ScoreOptions
from prefloop.data.shapes.transcripts import as_written, is_transcript
from prefloop.data.shapes.values import is_blank
from prefloop.errors import InvalidInput
from prefloop.rendering.styles import needs_transcript, prompt_text
from prefloop.rendering.templates.sandbox import TemplateFailed
from prefloop.rewards.base import Call, RawScores, Reply, Reward
from prefloop.rewards.outside_scorer import OutsideScorer, other_columns
from prefloop.rewards.servers import Server, require_pinned
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Completion, Message, Prompt, PromptRow, reply_text
from prefloop.spec.scoring import PairInput, ScoreInput, ScoreResponse, TextInput, Usage
from prefloop.storage.heads import label_index

# Small enough that the deadline, which is for one request, does not depend on how many replies there are.
_REPLIES_PER_REQUEST = 64
_KEEP_ALIVE_SECONDS = 600
# A request gives one label's logit, so finding the top label takes a request for each.
_MOST_LABELS_TO_COMPARE = 8
_MOST_SPECIAL_TOKENS = 4


class RemoteModel(Reward):
    """A model on the reward server, or on an outside server, which need speak only /v1/score."""

    remote = True

    def __init__(self, field: str, spec: RewardSpec, settings: Settings) -> None:
        super().__init__(field, spec)
        self._chat = False
        self._labels: list[str] = []
        self._is_own = self._needs_pairs = self._has_template = False
        server = Server.of(field, spec, settings)
        self._client = RewardClient(server.url, server.key, timeout_seconds=server.timeout_seconds, retries=0)
        self._scorer = OutsideScorer(field, server, self._client) if spec.url else self._client

    def connect(self, call: Call[None], *, chat: bool) -> None:
        spec, self._chat = self.spec, chat
        if spec.url is not None:
            answer = self._request(call, [Reply(PromptRow(prompt="Hello"), " there.")], spec.label)
            self.pinned = answer.model or None  # an outside server need not name its model
            return
        load = partial(self._client.load, label=spec.label, keep_alive_seconds=_KEEP_ALIVE_SECONDS)
        info = call.retrying(partial(load, self.pinned or spec.model))
        label_index(info.labels, spec.label)
        self.pinned, self.max_length, self._labels = info.model, info.max_length, info.labels
        self.statistics = self.statistics or info.score_stats
        self._is_own = info.score_stats is not None
        # A causal model that was trained here has seen only pairs, and is read at their closing tokens.
        self._needs_pairs = self._is_own and info.format != "pair"
        self._has_template = self._needs_pairs and info.format == "chat"

    def score(self, call: Call[RawScores], replies: Sequence[Reply], *, classify: bool) -> RawScores:
        own, cut = self._score_label(call, replies, self.spec.label)
        if not classify or len(self._labels) > _MOST_LABELS_TO_COMPARE or (self.spec.url and self.spec.label):
            return RawScores(own, cut)
        if len(self._labels) <= 1:
            return RawScores(own, cut, [score > 0 for score in own])
        others = [label for label in self._labels if label != self.spec.label]
        rivals = [self._score_label(call, replies, label)[0] for label in others]
        positive = [all(score > rival[index] for rival in rivals) for index, score in enumerate(own)]
        return RawScores(own, cut, positive)

    def close(self) -> None:
        self._client.close()

    def _score_label(
        self, call: Call[RawScores], replies: Sequence[Reply], label: str | None
    ) -> tuple[list[float], int]:
        """The scores, and how many replies were cut."""
        scores, cut = [], 0
        starts = range(0, len(replies), _REPLIES_PER_REQUEST)
        parts = (replies[start : start + _REPLIES_PER_REQUEST] for start in starts)
        for part, answer in (each for asked in parts for each in self._answers(call, asked, label)):
            scores += answer.scores
            cut += self._replies_cut(call, part, answer.usage) if label == self.spec.label else 0
        return scores, cut

    def _answers(
        self, call: Call[RawScores], replies: Sequence[Reply], label: str | None
    ) -> list[tuple[Sequence[Reply], ScoreResponse]]:
        """A model's template may refuse what a policy has written, such as two calls. That reply is sent as text."""
        try:
            return [(replies, self._request(call, replies, label))]
        except InvalidInput as error:
            if error.code != TemplateFailed.code or all(isinstance(self._completion(each), str) for each in replies):
                raise
        if len(replies) > 1:
            return [each for reply in replies for each in self._answers(call, [reply], label)]
        return self._answers(call, [Reply(replies[0].row, reply_text(self._completion(replies[0])))], label)

    def _completion(self, reply: Reply) -> Completion:
        return reply.completion(self.spec.reads)

    def _replies_cut(self, call: Call[RawScores], replies: Sequence[Reply], usage: Usage) -> int:
        """The server counts any cut of a bare text as a cut prompt, even one that reaches the reply."""
        if self.spec.input == "pair" or self._needs_pairs:
            return usage.responses_cut
        if self.spec.input == "response" or not _cut(usage):
            return _cut(usage)
        # A token holds at least a byte, so only these can be too long by themselves.
        room = (self.max_length or 0) - _MOST_SPECIAL_TOKENS
        alone = [replace(reply, row=PromptRow(prompt="")) for reply in replies if len(reply.text.encode()) > room]
        return _cut(self._request(call, alone, self.spec.label).usage) if alone else 0

    def _request(self, call: Call[Any], replies: Sequence[Reply], label: str | None) -> ScoreResponse:
        options = ScoreOptions(truncate=True)
        if label is not None:
            options["label"] = label
        if self.spec.url is None:
            options["keep_alive_seconds"] = _KEEP_ALIVE_SECONDS
        model, inputs = self.spec.model and (self.pinned or self.spec.model), [self._input(each) for each in replies]
        if self.spec.url is not None:
            metas = (other_columns(reply.row) or None for reply in replies)
            inputs = [each.model_copy(update={"meta": meta}) for each, meta in zip(inputs, metas, strict=True)]
        answer = call.retrying(lambda: self._scorer.score(model, inputs, **options))
        require_pinned(self.pinned, answer.model)
        return answer

    def _input(self, reply: Reply) -> ScoreInput:
        row, completion = reply.row, self._completion(reply)
        prompt, text = row.prompt, reply_text(completion)
        if self.spec.input == "response":
            return self._one_text("", text)
        as_pair = self.spec.input == "pair" or self._has_template or (self._needs_pairs and needs_transcript(prompt))
        if as_pair and self.spec.url is None and (row.variables or not isinstance(completion, str)):
            options = row.chat_template_kwargs
            return PairInput(prompt=prompt, response=completion, tools=row.tools, chat_template_kwargs=options)
        if self.spec.url is None and isinstance(prompt, list):
            # The server decides, for each model, whether what was uploaded as a transcript becomes messages.
            own_text = text if self._chat else text.removeprefix(" ")  # a plain policy writes the space after the colon
            written, (answer,) = as_written(prompt, [own_text], reply.row.meta)
            if isinstance(written, str):
                text = reply_text(answer)
                return _pair(written, text) if as_pair or self._is_own else TextInput(text=written + text)
        if as_pair:
            return _pair(prompt, text)
        if needs_transcript(prompt):
            return TextInput(text=f"{prompt_text(prompt)}\n\nAssistant: {text.lstrip()}")
        # A chat model answers its prompt, where a plain one continues it.
        start = prompt_text(prompt)
        return self._one_text(start + ("\n\n" if self._chat and start else ""), text)

    def _one_text(self, start: str, reply: str) -> ScoreInput:
        as_pair = self._needs_pairs or (self._is_own and not start)
        return _pair(start, reply) if as_pair else TextInput(text=start + reply)


def _cut(usage: Usage) -> int:
    return max(usage.prompts_cut, usage.responses_cut)


def _pair(prompt: Prompt, reply: str) -> PairInput:
    """Beside an empty string, a reply that writes a transcript would be read as a conversation of its own making."""
    if is_blank(prompt) and is_transcript(reply):
        prompt = [Message(role="user", content=prompt_text(prompt))]
    return PairInput(prompt=prompt, response=reply)
