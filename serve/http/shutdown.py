"""Cancels the requests in progress when the server shuts down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ShutdownError(Exception):
    """A request was rejected or cancelled because the server is shutting down."""


class ShutdownSignal:
    """Tracks the requests in progress. Use it only on the server's event loop."""

    def __init__(self) -> None:
        self._is_set = False
        self._timeouts: set[asyncio.Timeout] = set()

    def begin_shutdown(self) -> None:
        """Make every current and future `cancel_on_shutdown` block raise `ShutdownError`."""
        self._is_set = True
        while self._timeouts:
            self._timeouts.pop().reschedule(0)

    @asynccontextmanager
    async def cancel_on_shutdown(self) -> AsyncIterator[None]:
        """Run the block until shutdown begins, then cancel it and raise `ShutdownError`."""
        if self._is_set:
            raise ShutdownError
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError:
            if timeout.expired():
                raise ShutdownError from None
            raise
        finally:
            self._timeouts.discard(timeout)
