"""The server against its own /openapi.json."""

import subprocess
import sys

import pytest

from tests.support.http import SECRETS, Served
from tests.support.site import PROTOCOL

# Valid requests can still be refused, for rules that span fields or that depend on what the store holds.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
    "ignored_auth",
]


@pytest.fixture
def api(site):
    worker = site.worker()
    site.run("act", {"exit": 1})
    site.loop("granted").submit("gated")
    site.producer.approve(site.gate(site.loop("granted")), always=True)
    site.loop().submit("gated")
    site.gate(site.loop())
    site.producer.submit(PROTOCOL, "act").wait(30)
    with Served(site) as api:
        yield api
    worker.stop()


def test_generated_requests_get_the_replies_that_the_schema_describes(api, site, tmp_path):
    # No generated request waits. Streams never end, and have tests of their own.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {SECRETS['admin']}", "--checks", ",".join(CHECKS)]
    command += ["--exclude-tag", "streams", "--phases", "examples,fuzzing", "--max-examples", "10"]
    command += ["--generation-deterministic", "--suppress-health-check", "all", "--no-color"]

    done = subprocess.run(command, cwd=tmp_path, env=site.env | {"no_proxy": "*"}, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
