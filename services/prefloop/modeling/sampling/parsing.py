"""A sample as a reward reads it."""

from functools import lru_cache

from prefloop.modeling.sampling.requests import Sample
from prefloop.rendering.parsing import ReplyParser
from prefloop.rendering.renderer import Renderer
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Row


class SampleParser(ReplyParser):
    def reply(self, row: Row, sample: Sample) -> Reply:
        text = sample.reply_text(self.renderer)
        if not self.expects_parts(row.tools):
            return Reply(row, text, ids=sample.reply_ids)
        written = sample.before_stop(self.renderer.decode(sample.reply_ids))
        return Reply(row, text, self.parse(sample.prompt_ids, text, written, row.tools), sample.reply_ids)


@lru_cache(maxsize=1)
def reply_parser(renderer: Renderer) -> SampleParser:
    return SampleParser(renderer)
