"""Many clients post while the API, a real process, is killed and started again."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import pytest

from prefloop.client import Client
from tests.support.servers import free_port, wait_until

POSTS, CLIENTS = 10_000, 50


def post_until_answered(connection, number, broken):
    """Not with Prefloop's client, which would take longer than the server."""
    body = json.dumps({"prompt": f"Question {number}?", "completion": "An answer.", "label": number % 4 == 0})
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"post-{number}"}
    deadline = time.monotonic() + 240
    while True:
        try:
            connection.request("POST", "/v1/feedback/app", body.encode(), headers)
            response = connection.getresponse()
            answer = json.loads(response.read())
        except (OSError, HTTPException):
            assert time.monotonic() < deadline
            broken.add(number)
            connection.close()
            time.sleep(0.2)
        else:
            assert response.status == 201, answer
            return answer["id"]


def post_through_a_kill(home, **variables):
    """Returns the posts that had to be retried."""
    port, ids, broken = free_port(), {}, set()
    environment = os.environ | {"PREFLOOP_HOME": str(home), **variables}

    def start():
        return subprocess.Popen([sys.executable, "-m", "prefloop_api", "--port", str(port)], env=environment)

    def post(numbers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=240)) as connection:
            for number in numbers:
                answered = post_until_answered(connection, number, broken if ids else set())
                assert ids.setdefault(number, answered) == answered

    server = start()
    try:
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(post, range(first, POSTS, CLIENTS)) for first in range(CLIENTS)]
            wait_until(lambda: len(ids) >= POSTS / 2 or any(each.done() and each.exception() for each in clients))
            server.kill()
            server.wait()
            last_answered = list(ids)[-200:]
            server = start()
            post(last_answered)  # as if their answers had been lost, which a kill does to only a few
            for each in clients:
                each.result()
        with Client(f"http://127.0.0.1:{port}") as client:
            rows, (collection,) = client.feedback_rows("app"), client.list_collections()
    finally:
        server.kill()
        server.wait()
    assert {row.id: row.prompt for row in rows} == {ids[number]: f"Question {number}?" for number in range(POSTS)}
    assert [row.line for row in rows] == list(range(1, POSTS + 1))
    assert (collection.rows, collection.class_balance.desirable) == (POSTS, POSTS / 4)
    return broken


@pytest.mark.slow
def test_ten_thousand_posts_are_each_stored_once_although_the_api_is_killed(tmp_path):
    assert post_through_a_kill(tmp_path)
