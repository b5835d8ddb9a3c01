"""Handling of SIGINT and SIGTERM."""

import signal
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def catch_stop_signals(callback: Callable[[], None]) -> Iterator[list[int]]:
    """Yield a list to which each signal's number is appended. `callback` runs immediately, in another thread.

    A Python handler runs only after the current torch call returns, and a launcher kills its child within seconds.
    """
    received: list[int] = []
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def read_signals() -> None:
        while number := reader.recv(1):
            if number[0] in STOP_SIGNALS:
                callback()

    with reader, ThreadPoolExecutor(1) as executor, writer, ExitStack() as cleanup:
        future = executor.submit(read_signals)
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for stop_signal in STOP_SIGNALS:
            previous_handler = signal.signal(stop_signal, lambda number, _: received.append(number))
            cleanup.callback(signal.signal, stop_signal, previous_handler)
        yield received
    future.result()
