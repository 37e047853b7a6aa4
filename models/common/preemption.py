"""Cooperative preemption, so that a server can run short requests during a long prediction."""

from collections.abc import Callable
from contextvars import ContextVar

preemption_callback: ContextVar[Callable[[], None] | None] = ContextVar(
    "preemption_callback", default=None
)


def run_pending_requests() -> None:
    """Call the current context's `preemption_callback`, if one is set."""
    if callback := preemption_callback.get():
        callback()
