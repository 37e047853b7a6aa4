"""Tests of batching, preemption and cancellation in the inference queue."""

import asyncio
import weakref
from contextlib import asynccontextmanager
from threading import Event

import pytest

from tests.samples import RECORDS
from threatweave.models.base.trainable_model import PREDICTION_BATCH_TOKENS
from threatweave.models.common.preemption import run_pending_requests
from threatweave.serve.http.inference_queue import MAX_BATCH_CHARACTERS, InferenceQueue

TIMEOUT_SECONDS = 60


def test_priority_tasks_run_between_layers_of_a_running_batch(trained, monkeypatch):
    model, queue, events = trained("hdim-jer"), InferenceQueue(), []
    monkeypatch.setitem(PREDICTION_BATCH_TOKENS, "cpu", 32)
    expected_results = model.predict(RECORDS), model.predict(RECORDS[:1])
    first_batch_started, priority_tasks_queued = Event(), Event()
    predict_batch = model.predict_batch

    # The priority tasks arrive during the first batch, after tokenization's preemption point.
    def predict_batch_when_queued(batch):
        first_batch_started.set()
        assert priority_tasks_queued.wait(TIMEOUT_SECONDS)
        events.append("batch")
        predictions = predict_batch(batch)
        events.append("batch end")
        return predictions

    def predict_one_record():
        events.append("priority start")
        predicted = model.predict(RECORDS[:1])
        events.append("priority end")
        return predicted

    def submit_task(task, character_count):
        return asyncio.create_task(queue.run_task(task, character_count=character_count))

    async def run_tasks():
        long_task = submit_task(lambda: model.predict(RECORDS), character_count=50_000)
        assert await asyncio.to_thread(first_batch_started.wait, TIMEOUT_SECONDS)
        failing_task = submit_task(lambda: 1 / 0, character_count=50)
        priority_task = submit_task(predict_one_record, character_count=50)
        await asyncio.sleep(0)
        priority_tasks_queued.set()
        with pytest.raises(ZeroDivisionError):
            await failing_task
        return await long_task, await priority_task

    monkeypatch.setattr(model, "predict_batch", predict_batch_when_queued)
    assert asyncio.run(run_tasks()) == expected_results
    assert events[:5] == ["batch", "priority start", "batch", "batch end", "priority end"]


@asynccontextmanager
async def occupy_worker(queue):
    """Keep the worker busy until the requests that the block submits are queued."""
    started, released = Event(), Event()

    def wait_for_release():
        started.set()
        assert released.wait(TIMEOUT_SECONDS)

    task = asyncio.create_task(queue.run_task(wait_for_release, character_count=0))
    assert await asyncio.to_thread(started.wait, TIMEOUT_SECONDS)
    yield
    await asyncio.sleep(0)
    released.set()
    await task


def run_together(function, requests):
    """Queue each `(input, character_count, batch_key)`, and return the results or errors."""

    async def run_requests():
        queue = InferenceQueue()
        async with occupy_worker(queue):
            results = asyncio.gather(
                *(
                    queue.run_batched(function, value, character_count=size, batch_key=key)
                    for value, size, key in requests
                ),
                return_exceptions=True,
            )
        return await results

    return asyncio.run(run_requests())


def test_batches_respect_key_size_and_priority():
    batches, half = [], MAX_BATCH_CHARACTERS // 2

    def convert_to_upper(inputs):
        batches.append("".join(inputs))
        return [value.upper() for value in inputs]

    requests = [("a", 10**6, 0), ("b", half, 0), ("c", half, 0), ("d", half, 0)]
    requests += [("e", 1, 0), ("f", 1, 1), ("g", 1, 0)]
    assert run_together(convert_to_upper, requests) == list("ABCDEFG")
    assert batches == ["eg", "f", "bc", "d", "a"]


def test_failing_request_does_not_fail_its_batch():
    first, error, last = run_together(
        lambda inputs: [1 / value for value in inputs], [(1, 1, 0), (0, 1, 0), (2, 1, 0)]
    )
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.5)


def test_cancelled_request_is_released_and_never_runs():
    queue, calls = InferenceQueue(), []

    async def cancel_queued_request():
        def record_call():
            calls.append("cancelled")

        reference = weakref.ref(record_call)
        async with occupy_worker(queue):
            task = asyncio.create_task(queue.run_task(record_call, character_count=1))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            del task, record_call
            await asyncio.sleep(0)
            assert reference() is None
        await queue.run_task(lambda: calls.append("next"), character_count=1)

    asyncio.run(cancel_queued_request())
    assert calls == ["next"]


@pytest.mark.parametrize("cancelled_count", [1, 2])
def test_running_batch_stops_only_if_all_requests_are_cancelled(cancelled_count):
    queue, started, cancelled, completed_batches = InferenceQueue(), Event(), Event(), []

    def run_batch(inputs):
        started.set()
        assert cancelled.wait(TIMEOUT_SECONDS)
        run_pending_requests()
        completed_batches.append(inputs)
        return inputs

    async def cancel_running_requests():
        async with occupy_worker(queue):
            tasks = [
                asyncio.create_task(
                    queue.run_batched(run_batch, value, character_count=1, batch_key=0)
                )
                for value in "ab"
            ]
        assert await asyncio.to_thread(started.wait, TIMEOUT_SECONDS)
        for task in tasks[:cancelled_count]:
            task.cancel()
        await asyncio.wait(tasks[:cancelled_count])
        cancelled.set()
        await queue.run_task(lambda: None, character_count=1)
        return await asyncio.gather(*tasks[cancelled_count:])

    expected = (["b"], [["a", "b"]]) if cancelled_count == 1 else ([], [])
    assert (asyncio.run(cancel_running_requests()), completed_batches) == expected
