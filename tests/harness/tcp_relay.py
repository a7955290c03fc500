"""A TCP relay on loopback whose connections can be delayed and broken."""

import socket
import threading
import time
from contextlib import suppress
from queue import Queue

MOST_PIECES = 1024
Pieces = Queue[tuple[float, bytes] | None]  # each with the time when it is due


class Relay:
    """Passes connections to `target`, `delay` seconds late each way. Without one it stays mute."""

    def __init__(self, target: str | None = None, delay: float = 0) -> None:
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
                    self._join(caller, self.target)

    def _join(self, caller: socket.socket, target: str) -> None:
        host, port = target.rsplit(":", 1)
        try:
            server = socket.create_connection((host, int(port)))
        except OSError:
            caller.close()
            return
        self._open.append(server)
        for ends in ((caller, server), (server, caller)):
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        on_the_way: Pieces = Queue(MOST_PIECES)
        threading.Thread(target=self._deliver, args=(on_the_way, sink), daemon=True).start()
        with suppress(OSError):
            while piece := source.recv(1 << 16):
                on_the_way.put((time.monotonic() + self.delay, piece))
        on_the_way.put(None)

    @staticmethod
    def _deliver(on_the_way: Pieces, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for due, piece in iter(on_the_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):
                sink.sendall(piece)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
