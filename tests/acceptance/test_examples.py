"""Each example's README, run as written on a copy, in the sandbox."""

import json
import os
import queue
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.site import Worker
from tests.support.transcripts import problems
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
KEY = "sk-test-not-a-real-key"


class Example:
    def __init__(self, site, name):
        self.site, self.folder = site, site.folder.parent / name
        shutil.copytree(EXAMPLES / name, self.folder, ignore=shutil.ignore_patterns("out", "notes", "api.key", "*.txt"))
        blocks = re.findall(r"```sh\n(.*?)```", (self.folder / "README.md").read_text(), re.DOTALL)
        self.commands = "".join(blocks).splitlines()
        self.env = site.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "OPENAI_API_KEY": KEY}

    def next(self, code=0, stdin=""):
        """Run the README's next command, and give what it printed."""
        line = self.commands.pop(0)
        if line.startswith("loopq worker"):
            command = ["sh", "-c", f"cd {shlex.quote(str(self.folder))} && exec {line}"]
            self.site.workers.append(Worker(command, self.env, self.site.folder / "out" / "example.log"))
            return self.site.workers[-1].ready().text()
        done = subprocess.run(
            line, shell=True, cwd=self.folder, env=self.env, input=stdin, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))


@pytest.fixture
def example(site, sandbox):
    return lambda name: Example(site, name)


def test_deploy_ships_a_release_that_passed_and_was_approved_and_no_other(site, example):
    deploy, loop = example("deploy"), site.producer.loop("shop")
    assert "landlock" in deploy.next()
    deploy.next()
    gate = site.gate(loop)
    assert '{"version":"1.0"}' in deploy.next() and not (deploy.folder / "out" / "live").exists()
    deploy.next()
    assert site.producer.wait(gate.command_id, 30).report["approver"]
    assert loop.info().conclusions == ["deployed"]

    assert "rejected (blocked)" in deploy.next(code=1)
    assert "with_tax(250)" in deploy.next()
    assert deploy.next() == (deploy.folder / "releases" / "1.0" / "app.py").read_text()
    assert not deploy.commands
    assert loop.submit("test", {"version": ".."}).wait(30).reason == "invalid_arguments"


def test_convert_never_lets_a_name_become_an_option_or_a_path(site, example):
    convert = example("convert")
    _, tried, _, queued, shown = (convert.next() for _ in range(5))
    assert ("landlock" in tried, "landlock" in queued, shown, convert.commands) == (True, True, "café\n" * 2, [])

    def run(name, encoding="latin-1"):
        return site.producer.submit("convert@1", "to_utf8", {"name": name, "encoding": encoding}).wait(30)

    for name in "--help", "-", "a b; $(c)":
        (convert.folder / "inbox" / name).write_bytes(b"\xe5")
        assert (convert.folder / run(name).report["file"]).read_text() == "å"
    (convert.folder / "inbox" / "link").symlink_to("../loopq.toml")
    for name in "../loopq.toml", str(convert.folder / "loopq.toml"), "link":
        assert run(name).message.endswith("the inbox has no file of that name")
    assert "must be one of" in run("menu.txt", "--list").message
    assert "could not read the file as utf-16" in run("-", "utf-16").message
    assert len(list((convert.folder / "out").iterdir())) == 5


class Model(ThreadingHTTPServer):
    """Gives its scripted replies in turn. A reply is a list of deltas, or a status to fail with."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Completions)
        self.replies, self.requests, self.go_on = queue.SimpleQueue(), [], threading.Event()

    def script(self, *replies):
        for reply in replies:
            self.replies.put(reply)


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        names += [call["function"]["name"] for each in body["messages"] for call in each.get("tool_calls", ())]
        reply = self.server.replies.get_nowait()
        if (self.path, self.headers["Authorization"]) != ("/v1/chat/completions", f"Bearer {KEY}"):
            reply = 401
        if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names):
            reply = 400
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        if isinstance(reply, int):
            self.wfile.write(f"no luck with {self.headers['Authorization']}".encode())
            return
        for delta in reply:
            if delta == "hang up":
                return
            self.server.go_on.wait(30) if delta == "pause" else self.send({"delta": delta})
        self.send({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b": comment\n\ndata: [DONE]\n\n")

    def send(self, choice):
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def log_message(self, *_):
        pass


def says(*tokens):
    return [{"content": token} for token in tokens]


def calls(name, arguments, index=0):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    pieces = [{"id": f"id{index}", "function": {"name": name}}]
    pieces += [{"function": {"arguments": part}} for part in (text[:5], text[5:])]
    return [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]


@pytest.fixture
def model():
    with Model() as model:
        threading.Thread(target=model.serve_forever, args=[0.02]).start()
        yield model
        model.go_on.set()
        model.shutdown()


@pytest.fixture
def agent(example, model):
    agent = example("agent")
    agent.edit("model.toml", ":8081", f":{model.server_port}")
    agent.edit("loopq.toml", "[443, 8081, 11434]", f"[{model.server_port}]")
    agent.next()
    return agent


def test_the_agent_asks_waits_for_approval_uses_its_tools_and_compacts(site, agent, model):
    assert "landlock" in agent.next()
    model.script(
        calls("loopq_ask", {"question": "What kind?"}),
        says("Saving", ".") + calls("notes_write", {"name": "shop", "text": "oat milk"}),
        says("Do", "ne\x1b[2J"),
        calls("notes_write", {"name": "shop", "text": "nothing"}),
        says("Left alone."),
        says("They need ", "oat milk."),
        calls("notes_list", "") + calls("notes_read", {"name": "shop"}, 1),
        says("Oat milk."),
    )
    shown = agent.next(stdin="Note that I need milk\noat\ny\nWipe it\nn\n/compact\n")
    assert re.search(r"What kind\?.*Saving\.\nnotes\.write .*oat milk.*Done\\x1b\[2J\n.*Left alone", shown, re.DOTALL)
    assert (agent.folder / "notes" / "shop.txt").read_text() == "oat milk"
    assert model.requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "id0", "content": "oat"}
    assert "denied" in model.requests[4]["messages"][-1]["content"]
    assert "tools" not in model.requests[5] and "Wipe it" in model.requests[5]["messages"][-1]["content"]

    assert "Oat milk." in agent.next()
    _, summary, _, _, listed, read = model.requests[-1]["messages"]
    assert (summary["role"], summary["content"].splitlines()[-1]) == ("user", "They need oat milk.")
    assert (listed["content"], read["content"]) == ('{"names":["shop"]}', '{"text":"oat milk"}')
    assert "-> notes.read" in agent.next() and not agent.commands
    assert problems(site.producer.loop("groceries").transcript()) == []


def test_the_agent_streams_and_outlives_a_bad_model_and_its_key_stays_secret(site, agent, model):
    agent.edit("chat.protocol.yaml", "  notes.read:", "  notes_list: {}\n  notes.read:")
    peek = '{"action": "notes_list", "argv": ["cat", "api.key"]},'
    agent.edit("bindings.json", '"bindings": [', f'"bindings": [{peek}')
    agent.next()
    worker, loop = site.workers[0], site.producer.loop("c", protocol="chat@1")

    model.script([*says("Hel"), "pause", *says("lo")])
    turn = loop.say("hi")
    until(lambda: [line for line in loop.logs() if line.data == {"token": "Hel"}])
    assert not site.producer.outcome(turn.command_id).done
    model.go_on.set()
    assert turn.wait(30).text == "Hello"

    model.script(401, [*says("Half"), "hang up"])
    assert "answered 401: no luck with Bearer [key]" in loop.say("again").wait(30).message
    assert "did not finish its reply" in loop.say("again").wait(30).message

    escape = calls("notes_read", {"name": "../api"}, 3)
    model.script(calls("notes_read", '{"name') + calls("rm -rf", {}, 1) + calls("notes_list_2", {}, 2) + escape, [])
    assert loop.say("misbehave").wait(30).ok
    results = [json.loads(each["content"]) for each in model.requests[-1]["messages"][-4:]]
    assert [each["reason"] for each in results] == ["invalid_arguments", "unknown_action", "exit", "invalid_arguments"]
    assert "Permission denied" in results[2]["message"]
    assert KEY not in repr([model.requests, list(loop.logs()), loop.transcript(), worker.text()])

    model.shutdown(), model.server_close()
    assert loop.say("anyone?").wait(30).message.endswith("change url in model.toml")
