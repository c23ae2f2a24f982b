"""Ports that nothing else takes between our choosing them and a server's binding them."""

import contextlib
import random
import socket

_BELOW_THE_KERNELS_OWN = range(12_000, 30_000)
_reservations = []


def free_port():
    """The same number is bound for UDP until this process ends, which keeps other test processes off it."""
    while True:
        address = "127.0.0.1", random.SystemRandom().choice(_BELOW_THE_KERNELS_OWN)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError), socket.socket() as trial:
            reservation.bind(address)
            trial.bind(address)
            _reservations.append(reservation)
            return address[1]
        reservation.close()
