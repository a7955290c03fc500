"""A TCP relay on loopback whose connections can be delayed, slowed and broken."""

import socket
import threading
import time
from contextlib import suppress
from queue import Queue

MAX_QUEUED_CHUNKS = 1024
# Each chunk comes with the time at which to deliver it. None ends the stream.
Chunks = Queue[tuple[float, bytes] | None]


class Direction:
    """One direction of a link, which all of a relay's connections share."""

    def __init__(self, bits_per_second: float) -> None:
        self.chunks: list[tuple[float, int]] = []  # if there is a rate: each one's time and size
        self._bits_per_second = bits_per_second
        self._free_at = 0.0
        self._lock = threading.Lock()

    def limit(self, bits_per_second: float) -> None:
        """Changes the rate. 0 removes the limit."""
        self._bits_per_second = bits_per_second

    def carry(self, size: int) -> float:
        """Returns the time at which a chunk that enters the link now has wholly entered it."""
        if not (rate := self._bits_per_second):
            return time.monotonic()
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic()) + 8 * size / rate
            self.chunks.append((self._free_at, size))
            return self._free_at


class Relay:
    """Forwards connections to `target`, and delays each direction by `delay` seconds.

    `bits_per_second` limits each direction, over all connections together.
    Without a target, it accepts connections and never answers.
    """

    def __init__(
        self, target: str | None = None, delay: float = 0, bits_per_second: float = 0
    ) -> None:
        self.up, self.down = Direction(bits_per_second), Direction(bits_per_second)
        self.target = target
        self.delay = delay
        self.accepted = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._open: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._open.append(self._listener)
        self.break_connections()

    def break_connections(self) -> None:
        broken, self._open = self._open, []
        for each in broken:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                caller = self._listener.accept()[0]
                self.accepted += 1
                self._open.append(caller)
                if self.target is not None:
                    self._connect(caller, self.target)

    def _connect(self, caller: socket.socket, target: str) -> None:
        host, port = target.rsplit(":", 1)
        try:
            server = socket.create_connection((host, int(port)))
        except OSError:
            caller.close()
            return
        self._open.append(server)
        for ends in ((caller, server, self.up), (server, caller, self.down)):
            threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source: socket.socket, sink: socket.socket, way: Direction) -> None:
        in_transit: Chunks = Queue(MAX_QUEUED_CHUNKS)
        threading.Thread(target=self._deliver, args=(in_transit, sink), daemon=True).start()
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                in_transit.put((way.carry(len(chunk)) + self.delay, chunk))
        in_transit.put(None)

    @staticmethod
    def _deliver(in_transit: Chunks, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for due, chunk in iter(in_transit.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            with suppress(OSError):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
