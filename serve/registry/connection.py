"""The handling of an MLflow server that cannot be reached."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from threatweave.models.common.errors import UserError

log = logging.getLogger(__name__)

_OUTAGE_TIMEOUT_SECONDS = 3600
_RETRY_INTERVAL_SECONDS = 2
_WARNING_INTERVAL_SECONDS = 30
# MLflow has no exception type for a transport failure, and flattens those of downloads into text.
# Status 500 comes from the server itself, whereas a proxy answers 502 to 504 for a stopped one.
_TRANSPORT_ERROR = re.compile(r"API request to \S+ failed with (timeout )?exception(?!.*many 500)")

_retries_disabled = threading.Event()
_retries_disabled.set()
_next_warning_time = 0.0  # shared by all waiting threads


class ServerUnreachableError(UserError):
    """The MLflow server refused a connection or did not respond."""


@contextmanager
def tolerate_outages() -> Iterator[None]:
    """Make requests from any thread wait for an unreachable server instead of failing."""
    _retries_disabled.clear()
    try:
        yield
    finally:
        cancel_retries()


def cancel_retries() -> None:
    """End `tolerate_outages` early, so that an interrupted command can exit."""
    _retries_disabled.set()


def send_request[T](request: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call an MLflow function. Raises `ServerUnreachableError` if its server stays unreachable."""
    global _next_warning_time
    deadline = time.monotonic() + _OUTAGE_TIMEOUT_SECONDS
    while True:
        try:
            return request(*args, **kwargs)
        except Exception as error:
            if not _TRANSPORT_ERROR.search(str(error)):
                raise
            if time.monotonic() > deadline:
                cancel_retries()
            if _retries_disabled.is_set():
                raise ServerUnreachableError(
                    "Cannot reach the MLflow server. Check that it is running at "
                    f"MLFLOW_TRACKING_URI. {_get_root_cause(error)}"
                ) from None
        if time.monotonic() >= _next_warning_time:
            _next_warning_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("The MLflow server is unreachable. Waiting for it to return.")
        _retries_disabled.wait(_RETRY_INTERVAL_SECONDS)


class RetryingClient:
    """A proxy that calls each method of an `MlflowClient` through `send_request`.

    Each attempt runs inside `guard()`.
    """

    def __init__(
        self, client: object, guard: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self._client = client
        self._guard = guard

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        if not callable(attribute):
            return attribute
        return partial(send_request, self._call_with_guard, attribute)

    def _call_with_guard(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._guard():
            return method(*args, **kwargs)


def _get_root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
