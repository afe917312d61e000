from hypothesis import settings

pytest_plugins = [
    "tests.support.processes",
    "tests.support.mysql",
    "tests.support.backend",
    "tests.support.kubernetes",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
