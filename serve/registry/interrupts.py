"""The deferral of Ctrl-C during a database transaction.

A `KeyboardInterrupt` inside a query leaves its cursor open for as long as the traceback exists.
SQLite then holds a lock, and every write that should record the interruption times out.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

# Selected by name, because Windows has no SIGHUP.
INTERRUPT_SIGNALS = [
    item for item in signal.Signals if item.name in {"SIGINT", "SIGTERM", "SIGHUP"}
]


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Run the Python handlers of `INTERRUPT_SIGNALS` after the block instead of inside it."""
    with ExitStack() as pending_calls, ExitStack() as handlers:

        def defer_call(handler: Callable[..., Any], *args: Any) -> None:
            pending_calls.callback(handler, *args)

        if threading.current_thread() is threading.main_thread():  # no other runs handlers
            for signal_number in INTERRUPT_SIGNALS:
                if callable(handler := signal.getsignal(signal_number)):
                    handlers.callback(signal.signal, signal_number, handler)
                    signal.signal(signal_number, partial(defer_call, handler))
        yield
