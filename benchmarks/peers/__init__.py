"""The other queues. Their workers import these modules too, so each takes its server from the environment."""

import os

URL_VARIABLE = "BENCHMARK_URL"


def url(database: int = 0) -> str:
    return f"{os.environ[URL_VARIABLE]}/{database}"
