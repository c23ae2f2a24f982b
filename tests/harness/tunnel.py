"""A TCP tunnel on loopback that can drop, as ``ssh -L`` does."""

import contextlib
import socket
import threading

from tests.harness.ports import free_port


class Tunnel:
    def __init__(self, address):
        self._far, self.port = int(address.rpartition(":")[2]), free_port()
        self.address, self._sockets = f"tcp://127.0.0.1:{self.port}", []
        self.restore()

    def restore(self):
        self._sockets.append(listener := socket.create_server(("127.0.0.1", self.port)))
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                self._sockets.append(near := listener.accept()[0])
                try:
                    self._sockets.append(far := socket.create_connection(("127.0.0.1", self._far)))
                except OSError:
                    near.close()
                    continue
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=_pump, args=pair, daemon=True).start()

    def drop(self):
        while self._sockets:
            _shut(self._sockets.pop(0))


def _shut(end):
    with contextlib.suppress(OSError), end:
        end.shutdown(socket.SHUT_RDWR)


def _pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    _shut(target)
