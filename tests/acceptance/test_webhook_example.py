import hmac
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

SECRET = "a-secret-for-this-example"
PAYMENT = '{"order": 42, "cents": 1999}'


class Receiver:
    def __init__(self, site, folder, port):
        self.site, self.folder, self.port = site, folder, port
        self.env = site.env | {"WEBHOOK_SECRET": SECRET}

    def send(self, delivery, body):
        command = [sys.executable, "send.py", delivery, body, "--port", str(self.port)]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True).stdout

    def post(self, body=PAYMENT, age=0, secret=SECRET, changed=None):
        timestamp = str(int(time.time()) - age)
        signature = hmac.new(secret.encode(), f"d\n{timestamp}\n{body}".encode(), "sha256").hexdigest()
        headers = {"Webhook-Id": "d", "Webhook-Timestamp": timestamp, "Webhook-Signature": signature} | (changed or {})
        url = f"http://127.0.0.1:{self.port}/webhook"
        return httpx.post(url, content=body, headers=headers, timeout=30, trust_env=False, verify=False)


@pytest.fixture
def receiver(own_site, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "webhook"
    folder = shutil.copytree(example, tmp_path / "webhook", ignore=shutil.ignore_patterns("out"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        receiver, fd = Receiver(own_site, folder, listener.getsockname()[1]), listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "receiver:app", "--fd", str(fd)]
        with subprocess.Popen(command, cwd=folder, env=receiver.env, pass_fds=[fd]) as process:
            yield receiver
            process.kill()


def test_a_delivery_that_comes_twice_is_recorded_once(receiver, own_site):
    path = f"{Path(sys.executable).parent}:{own_site.env['PATH']}"
    own_site.worker(bindings=receiver.folder / "bindings.json", sandboxed=True, env={"PATH": path})

    answers = [receiver.send("delivery-1", body) for body in (PAYMENT, PAYMENT, '{"order": 43, "cents": 1}')]

    assert [answer[:3] for answer in answers] == ["202", "200", "409"]
    receipt = own_site.producer.submit("orders@1", "record", {"cents": 1999, "order": 42}, key="delivery-1")
    assert receipt.duplicate
    assert receipt.wait(30).report == {"recorded": 42}
    assert (receiver.folder / "out" / "payments.csv").read_text() == "42,1999\n"


def test_only_a_fresh_signed_delivery_is_queued_and_an_outage_asks_for_it_again(receiver, own_site, server):
    assert receiver.post(secret="another secret").status_code == 401
    assert receiver.post(changed={"Webhook-Id": "replayed"}).status_code == 401
    assert receiver.post(changed={"Webhook-Signature": b"\xff"}).status_code == 401
    assert receiver.post(age=600).status_code == 401
    assert receiver.post("not json").status_code == 422
    assert receiver.post(" " * (2**20 + 1)).status_code == 413
    assert own_site.producer.status().queued == 0

    assert receiver.post().status_code == 202
    server.kill()
    assert receiver.post().status_code == 503
