from hypothesis import settings

pytest_plugins = [
    "tests.support.processes",
    "tests.support.backend",
    "tests.support.mysql",
    "tests.support.kubernetes",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
