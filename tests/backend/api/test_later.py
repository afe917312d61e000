import asyncio
import functools
import time

from elbowroom.backend.api.later import Later


async def run_all(later, jobs):
    done = asyncio.Event()
    for job in (*jobs, done.set):
        later.add(job)
    await asyncio.wait_for(done.wait(), 60)


def test_jobs_run_in_order_and_none_before_its_time():
    waited = {}

    def job(number, added):
        waited[number] = time.monotonic() - added

    async def main():
        later = Later(0.2)
        for number in range(5):
            later.add(functools.partial(job, number, time.monotonic()))
            await asyncio.sleep(0.1)
        await run_all(later, [])
        await run_all(later, [functools.partial(job, 5, time.monotonic())])  # after it had run dry

    asyncio.run(main())
    assert list(waited) == list(range(6))
    assert min(waited.values()) >= 0.2


def test_the_loop_gets_a_turn_between_slow_jobs():
    order = []

    def slow():
        asyncio.get_running_loop().call_soon(order.append, "scheduler")
        time.sleep(0.01)
        order.append("job")

    asyncio.run(run_all(Later(0), [slow, slow]))
    assert order == ["job", "scheduler", "job", "scheduler"]


def test_a_job_that_fails_is_logged_and_the_next_one_runs(caplog):
    ran = []
    asyncio.run(run_all(Later(0), [lambda: 1 / 0, lambda: ran.append("next")]))
    assert ran == ["next"]
    assert "ZeroDivisionError" in caplog.text
