"""A TCP relay in front of one of the tests' servers, which fails in the ways that a network does.

    with Relay(s3.host, s3.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        relay.refuse()                          # as a server that is down
        relay.black_hole()                      # as a pulled cable
        relay.cut_after(9 << 20, "up")          # once, in mid-transfer
        relay.lose_answer(rb"PUT \\S+index")     # once: the server acts, and the client never hears of it
        relay.slow(5e6)
        relay.mend()

Only the clients that were given this relay are affected, so the server can be shared with other tests.
"""

import re
import socket
import struct
import threading
import time
from contextlib import suppress


class Relay:
    """`faults` counts the cuts and the lost answers, so that a test can tell that they happened."""

    def __init__(self, target_host, target_port, host="127.0.0.1"):
        self.host, self.port, self.faults = host, 0, 0
        self._target, self._listener = (target_host, target_port), None
        self._sockets, self._lock, self._flowing = set(), threading.RLock(), threading.Event()

    def __enter__(self):
        self._reserved = self._bound()  # or another program might be given the port while nothing listens
        self.port = self._reserved.getsockname()[1]
        self.mend()
        return self

    def __exit__(self, *_):
        self.refuse()
        self._reserved.close()

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def mend(self):
        """Ends every fault. Connections that were in a black hole are reset, and what they sent is lost."""
        with self._lock:
            if not self._flowing.is_set():
                self._reset(*self._sockets)
            self._cut = self._unanswered = self._rate = None
            self._flowing.set()
            if self._listener is None:
                self._listener = self._bound()
                self._listener.listen(128)
                _start(self._accept, self._listener)

    def refuse(self):
        """Resets the open connections, and refuses new ones."""
        with self._lock:
            if self._listener:
                self._reset(self._listener)
                self._listener.close()
            self._listener = None
            self._reset(*self._sockets)
            self._flowing.set()

    def black_hole(self):
        """Connections are accepted and stay open, but nothing passes either way."""
        self._flowing.clear()

    def cut_after(self, count, direction="down", then=None):
        """Resets the connection over which the `count`th byte from now goes "up" to the server, or "down" from it.

        `then` is called at that moment: `relay.refuse`, say, for an outage that begins in mid-transfer.
        """
        self._cut = [direction, count, then]

    def lose_answer(self, pattern, then=None):
        """The next request whose first bytes match reaches the server. Its connection is reset as the answer comes."""
        self._unanswered = re.compile(pattern), then

    def slow(self, bytes_per_second):
        """For all connections together."""
        self._rate, self._free_at = bytes_per_second, 0.0

    def _bound(self):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind((self.host, self.port))
        return bound

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                _start(self._serve, listener, listener.accept()[0])

    def _serve(self, listener, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            with self._lock:
                if listener is not self._listener:
                    return
                self._sockets |= {client, server}
            lost = []
            answers = _start(self._pump, server, client, "down", lost)
            self._pump(client, server, "up", lost)
            answers.join()
            with self._lock:
                self._sockets -= {client, server}

    def _pump(self, source, sink, direction, lost):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self._flowing.wait()
                with self._lock:
                    if source not in self._sockets or self._is_cut(data, direction, lost):
                        break
                    pause = self._pause(len(data))
                time.sleep(pause)
                sink.sendall(data)
        self._flowing.wait()
        self._reset(source, sink)

    def _is_cut(self, data, direction, lost):
        if direction == "up" and self._unanswered and self._unanswered[0].match(data):
            lost.append(self._unanswered[1])
            self._unanswered = None
        if self._cut and self._cut[0] == direction:
            self._cut[1] -= len(data)
        if direction == "down" and lost:
            then = lost.pop()
        elif self._cut and self._cut[1] <= 0:
            then, self._cut = self._cut[2], None
        else:
            return False
        self.faults += 1
        if then:
            then()
        return True

    def _pause(self, count):
        if not self._rate:
            return 0
        now = time.monotonic()
        self._free_at = max(self._free_at, now) + count / self._rate
        return self._free_at - now

    def _reset(self, *sockets):
        """Wakes whichever thread waits on each, which then closes it."""
        with self._lock:
            for each in sockets:
                self._sockets.discard(each)
                with suppress(OSError):
                    each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    each.shutdown(socket.SHUT_RDWR)


def _start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, name="relay", daemon=True)
    thread.start()
    return thread
