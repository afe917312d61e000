import contextlib

import pytest

from tests.agent.pmu.scripted import Scripted


@pytest.fixture
def scripted():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(contextlib.closing(Scripted(*arguments, **options)))
