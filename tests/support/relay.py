"""A TCP relay on loopback, which stands for the network between a service and a server."""

import contextlib
import socket
import threading
import time

from tests.support.processes import free_port


class Relay:
    """`with Relay(port) as relay:` passes what comes to `relay.port` on to `port`.

    `stop` cuts every connection and refuses new ones, as a server that has crashed does. Clearing `flowing` takes
    connections and bytes and answers nothing, as one that is frozen does. `rate` caps each connection, in bytes a
    second each way, as distance caps a TCP stream. `delay` holds each message for that many seconds. `accepted` counts
    the connections.
    """

    def __init__(self, target, rate=None, delay=0):
        self.port, self._target, self._rate, self._delay = free_port(), target, rate, delay
        self.accepted = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self._sockets = set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.flowing.set()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def stop(self):
        _cut(self._listener)
        self._acceptor.join()
        _cut(*self._sockets.copy())

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.accepted += 1
                self._sockets.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
            replies = threading.Thread(target=self._pump, args=[server, client], daemon=True)
            replies.start()
            self._pump(client, server)
            replies.join()
        self._sockets.discard(client)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            due = 0.0
            while data := source.recv(1 << 17 if self._rate else 1 << 20):
                self.flowing.wait()
                if self._rate:  # A pause earns 10 ms of credit at most, which makes up for sleeping too long.
                    due = max(due, time.monotonic() - 0.01) + len(data) / self._rate
                    time.sleep(max(0, due - time.monotonic()))
                if self._delay:
                    time.sleep(self._delay)
                sink.sendall(data)
        _cut(source, sink)


def _cut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
