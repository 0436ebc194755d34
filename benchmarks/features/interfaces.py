"""The library, the command line and HTTP behind the same methods. Each gives plain values that can be checked.

A loop of None stands for a one-off job. Methods that send wait for the outcome, all but `submit_many`.
"""

from itertools import islice

from msgspec import json

from benchmarks.features.rig import PROTOCOL, SMALL
from loopq.errors import LoopqError
from loopq_worker.http.sending import MAX_BATCH

WAIT = 60


def _jobs(loops):
    return [{"protocol": PROTOCOL, "action": "cat", "arguments": SMALL, "loop": loop} for loop in loops]


def _turn(steps):
    return {"protocol": PROTOCOL, "loop": "turns", "steps": [{"action": a, "arguments": b} for a, b in steps]}


class Library:
    def __init__(self, producer) -> None:
        self._producer = producer

    def _loop(self, name):
        return self._producer.loop(name, protocol=PROTOCOL)

    def submit_many(self, loops):
        handles = {name: self._loop(name) for name in set(loops) if name}
        requests = (
            handles[name].request("cat", SMALL) if name else self._producer.request(PROTOCOL, "cat", SMALL)
            for name in loops
        )
        return sum(not (isinstance(each, LoopqError) or each.duplicate) for each in self._producer.send_many(requests))

    def submit(self, action, arguments):
        return self._producer.submit(PROTOCOL, action, arguments).wait(WAIT).status

    def run(self, steps):
        return [step.report for step in self._loop("turns").run(steps).wait(WAIT).steps]

    def say(self, loop, text):
        return self._loop(loop).say(text).wait(WAIT).status

    def approve(self, gate):
        return self._producer.approve(gate).wait(WAIT).status

    def transcript(self, loop):
        return [message.role for message in self._loop(loop).transcript()]

    def lines(self, command):
        return [line.text for line in self._producer.logs(command)]

    def result(self, command):
        return self._producer.outcome(command).status

    def queued(self):
        return self._producer.status().queued

    def gates(self):
        return {gate.loop for gate in self._producer.gates()}

    def loops(self, limit):
        return {loop.loop for loop in islice(self._producer.loops(), limit)}

    def failures(self):
        return {outcome.sequence for outcome in self._producer.failures(status="cancelled")}

    def events(self, after, count, loop=None):
        source = self._loop(loop) if loop else self._producer
        return [event.type for event in islice(source.events(after, timeout=0), count)]


class CommandLine:
    def __init__(self, site) -> None:
        self._site = site

    def _run(self, *words, **options):
        return json.Decoder().decode_lines(self._site.cli(*words, "--json", **options).stdout)

    def _file(self, jobs, *flags):
        return self._run("submit", "--file", "-", *flags, stdin=json.Encoder().encode_lines(jobs).decode())

    def submit_many(self, loops):
        return sum(not receipt["duplicate"] for receipt in self._file(_jobs(loops)))

    def submit(self, action, arguments):
        return self._run("submit", PROTOCOL, action, "-", "--wait", stdin=json.encode(arguments).decode())[0]["status"]

    def run(self, steps):
        return [step["report"] for step in self._file([_turn(steps)], "--wait")[0]["steps"]]

    def say(self, loop, text):
        return self._run("say", PROTOCOL, text, "--loop", loop, "--wait")[0]["status"]

    def approve(self, gate):
        return self._run("approve", gate)[0]["status"]

    def transcript(self, loop):
        return [message["role"] for message in self._run("transcript", "--loop", loop)]

    def lines(self, command):
        return [line["text"] for line in self._run("logs", command)]

    def result(self, command):
        return self._run("result", command, code=1)[0]["status"]

    def queued(self):
        return self._run("status")[0]["queued"]

    def gates(self):
        return {gate["loop"] for gate in self._run("gates")}

    def loops(self, limit):
        return {loop["loop"] for loop in self._run("loops", "--limit", limit)}

    def failures(self):
        return {outcome["sequence"] for outcome in self._run("resubmit", "--status", "cancelled", "--dry-run")}

    def events(self, after, count, loop=None):
        flags = ["--loop", loop] if loop else []
        return [event["type"] for event in self._run("watch", "--after", after, "--timeout", 0, *flags)]


class Http:
    def __init__(self, served) -> None:
        self._served = served

    def _get(self, path, **query):
        return json.decode(self._served.get(path, **query).raise_for_status().content)

    def _post(self, path, body, **query):
        return json.decode(self._served.post(path, json.encode(body), **query).raise_for_status().content)

    def _listing(self, path, **query):
        page = self._get(path, **query)
        yield from page["items"]
        while page["next"]:
            page = self._get(path, after=page["next"], **query)
            yield from page["items"]

    def submit_many(self, loops):
        batches = ({"jobs": _jobs(loops[n : n + MAX_BATCH])} for n in range(0, len(loops), MAX_BATCH))
        results = (each for batch in batches for each in self._post("/v1/submit/batch", batch)["results"])
        return sum(each["status"] == 202 for each in results)

    def submit(self, action, arguments):
        job = {"protocol": PROTOCOL, "action": action, "arguments": arguments}
        return self._post("/v1/submit", job, wait=WAIT)["status"]

    def run(self, steps):
        return [step["report"] for step in self._post("/v1/submit", _turn(steps), wait=WAIT)["outcome"]["steps"]]

    def say(self, loop, text):
        return self._post(f"/v1/loops/{loop}/say", {"text": text}, wait=WAIT)["status"]

    def approve(self, gate):
        return self._post(f"/v1/gates/{gate}/approve", {}, wait=WAIT)["status"]

    def transcript(self, loop):
        return [message["role"] for message in self._get(f"/v1/loops/{loop}/transcript")["messages"]]

    def lines(self, command):
        with self._served.follow(f"/v1/commands/{command}/logs") as messages:
            return [each["data"]["text"] for each in messages if "data" in each and "event" not in each]

    def result(self, command):
        return self._get(f"/v1/commands/{command}")["status"]

    def queued(self):
        return self._get("/v1/status")["queued"]

    def gates(self):
        return {gate["loop"] for gate in self._listing("/v1/gates")}

    def loops(self, limit):
        return {loop["loop"] for loop in islice(self._listing("/v1/loops"), limit)}

    def failures(self):
        return {outcome["sequence"] for outcome in self._listing("/v1/failures", status="cancelled")}

    def events(self, after, count, loop=None):
        with self._served.follow("/v1/events", after=after, **({"loop": loop} if loop else {})) as messages:
            return list(islice((each["data"]["type"] for each in messages if "data" in each), count))
