"""Someone else's server on a free loopback port, which answers as a function of the test's tells it to."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from prefloop.rewards.base import Call, Reply
from prefloop.spec.rows import PromptRow
from tests.support.loopback import LoopbackServer


class ScriptedServer(LoopbackServer):
    """`answer(body)` gives a JSON body, or (status, body), or (status, body, headers), or None to hang up."""

    def __init__(self):
        super().__init__(_Handler)
        self.answer = None
        self.requests = []

    def first(self, *answers):
        """Give these answers to the next requests, and then go on as before."""
        pending, usual = list(answers), self.answer
        self.answer = lambda body: pending.pop(0) if pending else usual(body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if (answer := self.server.answer(body)) is None:
            return
        status, content, *headers = answer if isinstance(answer, tuple) else (200, answer)
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())


def completion(content, finish_reason="stop", model="big-2025", **message):
    from openai.types.chat import ChatCompletion

    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content} | message,
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    fields = {"id": "1", "object": "chat.completion", "created": 0, "model": model, "choices": [choice], "usage": usage}
    return ChatCompletion.model_validate(fields).model_dump()


def awaited(call):
    """As a job waits for it: under the call's deadline, and with its errors under its field."""
    try:
        while True:
            with suppress(TimeoutError):
                call.future.exception(0.02)
            done = call.future.done()
            call.trouble()
            if done:
                return call.future.result()
    finally:
        call.abandon()


def connected(reward):
    awaited(Call(reward, lambda call: reward.connect(call, chat=True)))
    return reward


def scoring(reward, *replies, classify=False):
    """A call under way. A string is a reply to a row that has no other columns."""
    replies = [Reply(PromptRow(prompt="Hi"), each) if isinstance(each, str) else each for each in replies]
    return Call(reward, lambda call: reward.score(call, replies, classify=classify))


def scored(reward, *replies, classify=False):
    return awaited(scoring(reward, *replies, classify=classify))
