"""A TCP relay on loopback whose connections can be broken."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes connections to `target`. Without one it accepts them and stays mute."""

    def __init__(self, target: str | None = None) -> None:
        self.target = target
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

    @staticmethod
    def _pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(1 << 16):
                sink.sendall(piece)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
