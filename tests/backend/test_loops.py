import asyncio

from elbowroom.backend.loops import Jobs
from elbowroom.v1.errors import ElbowroomError
from tests.agent.delivery.stand_in import until


async def test_jobs_that_keep_failing_are_logged_once_disturb_no_other_and_leave_no_task_behind(caplog):
    jobs, runs, before = Jobs(), [], asyncio.all_tasks()

    def failing(error):
        runs.append("failed")
        raise error

    for error in (ValueError("a fault of ours"), ElbowroomError("an outage"), ElbowroomError("an outage")):
        jobs.add(lambda error=error: failing(error), every=0.001)
    jobs.add(lambda: runs.append("worked"), every=0.001)
    running = asyncio.create_task(jobs.run())
    await until(lambda: runs.count("failed") > 30 and runs.count("worked") > 10)
    assert len(asyncio.all_tasks() - before) == 5
    running.cancel()
    await asyncio.wait([running])
    assert asyncio.all_tasks() == before
    assert [bool(record.exc_info) for record in caplog.records] == [True, False]
