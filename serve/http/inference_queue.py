"""A single-threaded inference queue with dynamic batching, preemption and cancellation."""

import asyncio
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from threatweave.models.common.preemption import preemption_callback

# The largest character count of each priority level but the last. Lower levels preempt higher ones.
PRIORITY_BOUNDS = (1_000, 10_000, 100_000)
# Requests are merged up to this size, which is about one full batch of the encoder on a CPU.
MAX_BATCH_CHARACTERS = 10_000

# Maps the inputs of several requests to their results, in order.
type BatchFunction[InputT, ResultT] = Callable[[Sequence[InputT]], Sequence[ResultT]]


@dataclass(frozen=True, slots=True, eq=False)
class _Request:
    """A queued input. `future` stays pending while it runs, so that it remains cancellable."""

    function: BatchFunction[Any, Any]
    input: Any
    character_count: int
    batch_key: Hashable
    future: Future[Any] = field(default_factory=Future)


class InferenceQueue:
    """Runs requests on one worker thread, so each has every core and none blocks the event loop.

    The worker never waits for a batch to fill: it merges the requests that arrived while it was
    busy. At each of the model's preemption points, it runs the queued requests of lower priority
    levels, and abandons the current batch if all of its callers were cancelled.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="inference")
        self._queues: list[list[_Request]] = [[] for _ in range(len(PRIORITY_BOUNDS) + 1)]
        self._lock = Lock()

    async def run_task[T](self, task: Callable[[], T], *, character_count: int) -> T:
        """Run `task` unbatched, with the priority of `character_count`, and return its result."""
        return await self.run_batched(
            lambda _: [task()], None, character_count=character_count, batch_key=object()
        )

    async def run_batched[InputT, ResultT](
        self,
        function: BatchFunction[InputT, ResultT],
        request_input: InputT,
        *,
        character_count: int,
        batch_key: Hashable,
    ) -> ResultT:
        """Return the result of `function` for `request_input`.

        Requests with an equal `batch_key` may share one call, so their functions must be
        interchangeable.
        """
        request = _Request(function, request_input, character_count, batch_key)
        queue = self._queues[bisect_left(PRIORITY_BOUNDS, character_count)]
        with self._lock:
            queue.append(request)
        self._executor.submit(self._run_levels_below, len(self._queues))
        try:
            result: ResultT = await asyncio.wrap_future(request.future)
        except asyncio.CancelledError:
            with self._lock, suppress(ValueError):  # the worker has already dequeued it
                queue.remove(request)
            raise
        return result

    def _run_levels_below(self, end_level: int) -> None:
        """Run only the requests already queued, so that later ones cannot starve a higher level."""
        for level, queue in enumerate(self._queues[:end_level]):
            with self._lock:
                batches = deque(_build_batches(queue))
                queue.clear()
            while batches:  # popping releases each batch's input and result once it has run
                self._run_batch(batches.popleft(), level)

    def _run_batch(self, batch: Sequence[_Request], level: int) -> None:
        """Resolve the futures of `batch`. One request's error does not fail the others."""
        batch = [request for request in batch if not request.future.cancelled()]
        if not batch:
            return
        try:
            results = self._call_preemptibly(batch, level)
        except Exception as error:
            if len(batch) > 1:
                for request in batch:
                    self._run_batch([request], level)
                return
            with suppress(InvalidStateError):  # the future was cancelled
                batch[0].future.set_exception(error)
        else:
            for request, result in zip(batch, results, strict=True):
                with suppress(InvalidStateError):
                    request.future.set_result(result)

    def _call_preemptibly(self, batch: Sequence[_Request], level: int) -> Sequence[Any]:
        def handle_preemption_point() -> None:
            self._run_levels_below(level)
            if all(request.future.cancelled() for request in batch):
                raise CancelledError

        context_token = preemption_callback.set(handle_preemption_point)
        try:
            handle_preemption_point()
            return batch[0].function([request.input for request in batch])
        finally:
            preemption_callback.reset(context_token)


def _build_batches(requests: Sequence[_Request]) -> Iterator[list[_Request]]:
    """Group `requests` by key into batches of at most `MAX_BATCH_CHARACTERS`, or of one request."""
    requests_by_key: dict[Hashable, list[_Request]] = defaultdict(list)
    for request in requests:
        requests_by_key[request.batch_key].append(request)
    for group in requests_by_key.values():
        batch: list[_Request] = []
        character_count = 0
        for request in group:
            if batch and character_count + request.character_count > MAX_BATCH_CHARACTERS:
                yield batch
                batch, character_count = [], 0
            batch.append(request)
            character_count += request.character_count
        yield batch
