"""Sending and reading through `loopq serve`."""

import json
import shutil
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import Raw
from prometheus_client.parser import text_string_to_metric_families

from loopq import commands as c
from tests.support.http import SECRETS, Served
from tests.support.site import ACT, BINDINGS, DOCUMENT, PROTOCOL, Site
from tests.support.waiting import until

JOB = {"protocol": PROTOCOL, "action": "act"}


@pytest.fixture
def api(site):
    with Served(site) as api:
        yield api


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()


def every(api, path, **params):
    pages = [api.get(path, **params).json()]
    while pages[-1]["next"]:
        pages.append(api.get(path, after=pages[-1]["next"], **params).json())
    assert max(len(page["items"]) for page in pages) <= 300
    return [item for page in pages for item in page["items"]]


def test_a_key_is_a_duplicate_whichever_way_it_came(site, api):
    text = '{"z": 1.50, "big": 1e400, "exact": 0.10000000000000000001, "a": ["<é>", 123456789012345678901234567890]}'
    body = f'\ufeff{{"protocol": "{PROTOCOL}",\r\n"action": "cat", "arguments": {text}}}'.encode()

    first = api.post("/v1/submit", body, headers={"Idempotency-Key": "clé".encode()})

    assert (first.status_code, first.json()["duplicate"], first.json()["served"]) == (202, False, False)
    assert site.json("submit", PROTOCOL, "cat", text, "--key", "clé")[0]["duplicate"]
    assert site.producer.submit(PROTOCOL, "cat", c.parse_json(text), key="clé").duplicate
    again = api.post("/v1/submit", body[:-1] + ', "key": "clé"}'.encode())
    assert (again.status_code, again.json()) == (200, first.json() | {"duplicate": True})
    wire = api.get(f"/v1/commands/{first.json()['command_id']}/wire").content
    assert b"0.10000000000000000001" in wire
    assert api.post("/v1/send", wire, protocol=PROTOCOL).status_code == 200
    collision = problem(api.post("/v1/submit", JOB | {"key": "clé"}), 409)
    assert (collision["error"], collision["command_id"]) == ("IdempotencyCollisionError", first.json()["command_id"])
    assert site.producer.status().queued == 1


def test_concurrent_submits_each_get_their_own_verdict(site, api):
    jobs = [JOB | {"key": n // 3, "arguments": {"other": n % 3 == 2}} for n in range(150)]

    with ThreadPoolExecutor(15) as pool:
        answers = list(pool.map(lambda job: api.post("/v1/submit", job), jobs))

    for key in range(50):
        three = answers[3 * key : 3 * key + 3]
        assert sorted(each.status_code for each in three) in ([200, 202, 409], [202, 409, 409])
        assert {each.json()["command_id"] for each in three} == {
            str(site.producer.request(PROTOCOL, "act", key=key).command_id)
        }
    assert site.producer.status().queued == 50


def test_a_wait_gives_the_outcome_or_where_the_command_stands(site, api):
    receipt = api.post("/v1/submit", JOB | {"arguments": {"report": {"n": 1}}}, wait=0.05).json()
    assert receipt["status"] == receipt["outcome"]["status"] == "queued"

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.get, f"/v1/commands/{receipt['command_id']}", wait=30)
        site.worker()
        assert waiting.result().json()["report"] == {"n": 1}

    failed = api.post("/v1/submit", JOB | {"arguments": {"exit": 3}}, wait=30)
    assert (failed.status_code, failed.json()["status"], failed.json()["reason"]) == (202, "refused", "exit")
    problem(api.get(f"/v1/commands/{uuid.uuid4()}", wait=30), 404)


def test_bad_input_is_refused_with_its_field_and_rule(site, api):
    for body, field, rule in [
        ([], "body", "is invalid"),
        ({"protocol": PROTOCOL}, "action", "must be set"),
        ({"action": "act"}, "protocol", "must be set"),
        (JOB | {"protocol": "Test"}, "protocol", "is invalid"),
        (JOB | {"action": 7}, "action", "is invalid"),
        (JOB | {"action": ""}, "action", "is invalid"),
        (JOB | {"loop": "x" * 201}, "loop", "is invalid"),
        (JOB | {"key": ""}, "key", "is invalid"),
        (JOB | {"argv": ["sh"]}, "argv", "is unknown"),
        ({"protocol": PROTOCOL, "steps": [{}]}, "steps[0].action", "must be set"),
    ]:
        found = problem(api.post("/v1/submit", body), 422)
        assert (found["field"], found["rule"]) == (field, rule)
    for text in b"", b"{", b"\xff", b'{"arguments": NaN}', b"[" * 100_000:
        for path in "/v1/submit", "/v1/send", "/v1/send/batch":
            problem(api.post(path, text), 422)
    for query in {"wait": "nan"}, {"wait": 301}, {"wait": [1, 2]}, {"wiat": 1}:
        assert problem(api.post("/v1/submit", JOB, **query), 422)["field"] == next(iter(query))
    for key in "b", "", b"\xff":
        found = problem(api.post("/v1/submit", JOB | {"key": "a"}, headers={"Idempotency-Key": key}), 422)
        assert found["field"] == "Idempotency-Key"
    found = problem(api.post("/v1/send", {"type": "Interrupt", "v": 1}, loop="main"), 422)
    assert (found["error"], found["field"], found["rule"]) == ("CommandValidationError", "CommandID", "must be set")
    problem(api.get("/v1/loops/%ff"), 422)
    problem(api.get("/v1/loops", state="null"), 422)
    problem(api.get("/v1/nothing"), 404)
    assert api.request("PUT", "/v1/loops").headers["allow"] == "DELETE, GET"
    assert site.producer.status().queued == 0


def test_a_batch_is_checked_whole_and_then_gets_a_verdict_for_each_job(site):
    jobs = [JOB | {"loop": "main", "key": key, "arguments": {"n": n}} for key, n in ("a1", "a1", "a2", "b1", "c1")]
    with Served(site, "--max-backlog", 2) as api:
        assert problem(api.post("/v1/submit/batch", {"jobs": [*jobs, {}]}), 422)["field"] == "jobs[5].action"
        problem(api.post("/v1/submit/batch", {"jobs": [JOB] * 1001}), 413)
        problem(api.post("/v1/submit/batch", {"jobs": jobs}, headers={"Idempotency-Key": "k"}), 422)
        assert site.producer.status().queued == 0

        results = api.post("/v1/submit/batch", {"jobs": jobs}).json()["results"]

        assert [result["status"] for result in results] == [202, 200, 409, 202, 429]
        assert results[4]["problem"]["error"] == "LoopFullError"
        full = api.post("/v1/submit", jobs[4])
        assert problem(full, 429) and full.headers["retry-after"] == "1"


def test_a_wire_command_keeps_its_bytes_alone_or_in_a_batch(site, api):
    step = c.ToolUseBlock(name="cat", input=Raw(b'{"z":1.0,"a":2}'))
    wire = c.marshal_command(c.UserInput(command_id=uuid.uuid4(), blocks=[step]))
    batch = b'{"commands": [{"command": %s, "loop": "main", "protocol": "test@1"}]}' % wire

    assert api.post("/v1/send/batch", batch).json()["results"][0]["status"] == 202
    assert api.post("/v1/send", wire, loop="main").status_code == 200
    assert site.producer.send(wire, loop="main").duplicate


def test_a_request_past_a_limit_is_refused_before_it_has_all_been_sent(site):
    def answer(head, rest):
        with socket.create_connection(("127.0.0.1", api.port), 30) as client:
            start = f"POST /v1/submit HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {SECRETS['submit']}\r\n{head}"
            client.sendall(start.encode() + rest)
            return client.recv(12)

    with Served(site, "--max-body", 1000) as api:
        assert answer("Content-Length: 1001\r\n\r\n", b"") == b"HTTP/1.1 413"
        assert answer("Transfer-Encoding: chunked\r\n\r\n", b"3e9\r\n" + b" " * 1001) == b"HTTP/1.1 413"
        assert answer("X-Long: ", b"x" * 65536) == b"HTTP/1.1 400"
        assert api.post("/v1/submit", json.dumps(JOB).ljust(1000).encode()).status_code == 202


def test_gates_are_decided_under_the_name_of_the_token(site, api):
    site.worker()
    session = site.producer.session("team/a")
    loop = session.loop("shop/1 %41", protocol=PROTOCOL)
    denied, approved = loop.submit("gated", {"sum": 1}), loop.submit("gated")

    gate = api.get(f"/v1/gates/{site.gate(loop).gate_id}").json()
    assert gate["arguments_json"] == '{"sum":1}'
    assert api.get("/v1/loops/shop%2F1%20%2541", session="team/a").json()["gate_id"] == gate["gate_id"]
    assert api.post(f"/v1/gates/{gate['gate_id']}/deny", token="person", wait=30).json()["outcome"]["by"] == "person"
    assert denied.wait(30).reason == "denied"
    assert api.post(f"/v1/gates/{gate['gate_id']}/approve", wait=30).json()["reason"] == "stale"
    problem(api.get(f"/v1/gates/{gate['gate_id']}"), 404)

    api.post(f"/v1/gates/{site.gate(loop).gate_id}/approve", {"always": True}, token="approve")
    assert approved.wait(30).steps[0].decided_by == "approve"
    assert [(grant["capability"], grant["by"]) for grant in every(api, "/v1/grants")] == [("prod", "approve")]
    assert api.request("DELETE", "/v1/sessions/team%2Fa/grants/prod").json() == {"revoked": True}
    assert every(api, "/v1/grants") == []


def test_work_is_stopped_resubmitted_and_purged(site, api):
    site.worker()
    loop = site.loop(session="s")
    running, queued = site.blocker(loop), loop.submit("act")

    def act(path, body=None, **query):
        receipt = api.post(path, body, wait=30, **query).json()
        return receipt["status"], receipt["reason"]

    assert act(f"/v1/commands/{running.command_id}/cancel", {"if_queued": True}) == ("ignored", "already_started")
    assert act(f"/v1/commands/{queued.command_id}/cancel") == ("applied", None)
    assert act("/v1/loops/main/interrupt", session="s") == ("applied", None)
    assert act("/v1/sessions/s/interrupt") == ("ignored", "nothing_to_stop")
    failures = every(api, "/v1/failures", status="cancelled", loop="main", session="s")
    assert [each["reason"] for each in failures] == ["cancel", "interrupt"]
    assert every(api, "/v1/failures", action="other") == []

    assert act(f"/v1/commands/{queued.command_id}/resubmit") == ("performed", None)
    assert api.post(f"/v1/commands/{queued.command_id}/resubmit").status_code == 200
    assert api.post("/v1/migrate", {"old": PROTOCOL, "new": "test@2"}).json() == {"moved": 1, "pending": 0}
    assert act("/v1/loops/main/shutdown", session="s") == act("/v1/sessions/s/shutdown") == ("applied", None)
    assert api.get("/v1/loops/main", session="s").json()["closed"]
    assert api.request("DELETE", "/v1/loops", idle_for=3600).json() == {"purged": 0}
    assert api.request("DELETE", "/v1/loops/main", session="s").json() == {"purged": 1}
    problem(api.get("/v1/loops/main", session="s"), 404)


def test_a_hosted_loop_is_spoken_to_answered_and_compacted(site, api):
    shutil.copy(Path(__file__).parents[1] / "support" / "driver.py", site.folder)
    document = DOCUMENT.replace("  other: {}", "  other: {}\n  think: {}")
    site.define("test", document, BINDINGS | {"think": [*ACT[:2], "driver.py"]})
    site.configure('[protocols."test@1"]\ndriver = "think"\n')
    site.worker()
    text = json.dumps([[["loopq.ask", {"question": "Which?"}]], "thanks"])

    said = api.post("/v1/loops/main/say", {"text": text, "protocol": PROTOCOL, "key": "m1"}, token="person").json()
    assert site.loop().say(text, key="m1").duplicate
    api.post(f"/v1/gates/{site.gate(site.loop()).gate_id}/answer", {"text": "the blue one"}, token="approve")

    assert api.get(f"/v1/commands/{said['command_id']}", wait=30).json()["status"] == "performed"
    transcript = api.get("/v1/loops/main/transcript")
    assert [each["role"] for each in transcript.json()["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert "the blue one" in transcript.text
    assert api.post("/v1/loops/main/compact", wait=30).json()["outcome"]["type"] == "Compact"
    assert "summary of" in api.get("/v1/loops/main/transcript").text


@pytest.mark.parametrize("partitions", [1, 3])
def test_listings_come_in_bounded_pages_that_miss_nothing(shared_server, tmp_path, partitions):
    url = f"{shared_server.url}?partitions={partitions}"
    with Site(tmp_path, url, uuid.uuid4().hex) as site, Served(site) as api:
        names = sorted(f"l{n}" for n in range(700))
        site.producer.send_many(site.loop(n).request(a) for n in names for a in ("no-such-action", "gated"))
        site.worker()
        until(lambda: site.producer.status().gates == 700)

        for path in "/v1/loops", "/v1/gates", "/v1/failures":
            assert sorted(each["loop"] for each in every(api, path)) == names
            for cursor in "?", "WzksbnVsbF0", "WzAse31d":  # the last two: [9,null] and [0,{}]
                assert problem(api.get(path, after=cursor), 422)["field"] == "after"
        assert every(api, "/v1/loops", state="idle") == every(api, "/v1/gates", protocol="other@1") == []


def test_metrics_count_outcomes_timings_and_backlog_over_all_partitions(shared_server, tmp_path):
    with Site(tmp_path, f"{shared_server.url}?partitions=3", uuid.uuid4().hex) as site, Served(site) as api:
        site.worker("--concurrency", 3)
        for arguments in {}, {}, {"sleep": 0.07}, {"exit": 1}:
            site.run("act", arguments)
        site.run("no-such-action")
        site.loop().submit("gated")
        site.gate(site.loop())
        site.producer.submit("unserved@1", "act")

        text = api.get("/metrics", token="read").text

    found = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("loopq_outcomes_total", "act", PROTOCOL, "performed"): 3,
        ("loopq_outcomes_total", "act", PROTOCOL, "refused"): 1,
        ("loopq_outcomes_total", "", PROTOCOL, "rejected"): 1,
        ("loopq_queue_wait_seconds_count", PROTOCOL): 5,
        ("loopq_run_seconds_bucket", "65.536", PROTOCOL): 5,
        ("loopq_backlog", PROTOCOL, "waiting"): 1,
        ("loopq_backlog", "unserved@1", "queued"): 1,
        ("loopq_protocol_workers", "unserved@1"): 0,
        ("loopq_protocol_workers", PROTOCOL): 1,
        ("loopq_gates",): 1,
        ("loopq_slots",): 3,
        ("loopq_transport_retries_total",): 0,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["loopq_run_seconds_bucket", "0.064", PROTOCOL] < 5
    assert found["loopq_run_seconds_sum", PROTOCOL] >= 0.07
    assert "main" not in text


def test_an_outage_is_a_503_and_what_it_held_can_be_resumed(own_site, server):
    with Served(own_site) as api:
        receipt = api.post("/v1/submit", JOB).json()
        server.client.save()
        server.kill()

        with ThreadPoolExecutor(5) as pool:
            submit = pool.submit(api.post, "/v1/submit", JOB)
            batch = pool.submit(api.post, "/v1/submit/batch", {"jobs": [JOB]})
            health, *others = pool.map(api.get, ["/healthz", "/metrics", "/v1/events"])
        assert problem(submit.result(), 503)["command_id"]
        assert all(problem(each, 503) for each in (batch.result(), health, *others))
        assert str(server.port) not in health.text

        server.start()
        assert api.get("/healthz", token=None).json() == {"status": "ok"}
        assert api.get("/v1/status").json()["held"] == 1
        assert api.post("/v1/resume").json()["items"][0]["command_id"] == receipt["command_id"]
        assert api.get("/v1/status").json()["queued"] == 1


def test_with_no_url_it_is_unavailable_until_a_worker_starts_the_embedded_server(site, tmp_path_factory):
    del site.env["LOOPQ_URL"]
    site.env["LOOPQ_STATE_DIR"] = str(tmp_path_factory.mktemp("s"))
    with Served(site) as api:
        assert "loopq worker" in problem(api.post("/v1/submit", JOB), 503)["detail"]
        problem(api.get("/healthz"), 503)

        worker = site.worker()

        assert api.post("/v1/submit", JOB, wait=30).json()["status"] == "performed"
        worker.stop()
