"""The outside data's expectations, as test parameters."""

import json

import pytest

from tests.support.tools import DATA


def expectations(kind, key=None):
    path = DATA / kind / "expected.json"
    if not path.exists():
        return [pytest.param("absent", None)]  # unpacking it skips the test
    expected = json.loads(path.read_text())
    return [pytest.param(name, each, id=name) for name, each in (expected[key] if key else expected).items()]
