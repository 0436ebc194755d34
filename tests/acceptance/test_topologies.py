"""Every kind of URL, and failovers under load."""

import shutil
import subprocess
import time
import uuid

import pytest
from redis.crc import key_slot

import loopq
from loopq import Producer
from tests.support.servers import Cluster, SentinelSet, Server, free_port
from tests.support.site import PROTOCOL, Site
from tests.support.waiting import until


def exercise(site):
    """A little of everything, over enough sessions to reach several partitions."""
    site.worker(processes=2)
    cursor = site.producer.cursor()
    receipts, expected = site.load(loops=12, each=3)
    gated = site.loop().submit("gated", {"stderr": "hello"})
    site.producer.approve(site.gate(site.loop()).gate_id)
    assert all(site.producer.wait(receipt.command_id, 30).ok for receipt in [*receipts, gated])
    assert site.producer.cancel(site.blocker(site.loop()).command_id).wait(30).ok
    site.check_order(expected)
    status = site.producer.status()
    assert (status.finished, len(status.workers), len(list(site.producer.loops()))) == (38, 2, 13)
    assert sum(event.type == "outcome" for event in site.producer.events(cursor, timeout=0)) == 40
    assert [line.text for line in site.producer.logs()] == ["hello"]
    site.cli("health")


def test_a_unix_socket_with_a_password_and_a_database(tmp_path):
    with Server(password="p@ss/word") as server, Site(tmp_path, f"unix://:p%40ss%2Fword@{server.socket}?db=3") as site:
        exercise(site)
        assert "word" not in site.workers[0].text() and list(server.client.info("keyspace")) == ["db3"]


def test_an_acl_user_with_no_channels_and_nothing_dangerous(tmp_path):
    rules = [
        "user app on >secret ~loopq:* resetchannels +@all -@dangerous -@pubsub +info",
        "user blind on >x ~* +@all -info",
    ]
    with Server(lines=rules) as server, Site(tmp_path, server.url.replace("//", "//app:secret@")) as site:
        exercise(site)
        with pytest.raises(loopq.StoreError, match=r"add \+info"):
            Producer(server.url.replace("//", "//blind:x@")).status()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_checks_the_certificate(tmp_path):
    key, cert, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    url = f"rediss://127.0.0.1:{port}"
    try:
        server = Server(
            {"tls-port": port, "tls-cert-file": cert, "tls-key-file": key, "tls-auth-clients": "no"}
        ).__enter__()
    except (AssertionError, FileNotFoundError):
        pytest.skip("this server was built without TLS")
    try:
        with Site(tmp_path / "site", f"{url}?ssl_ca_certs={cert}") as site:
            exercise(site)
        with pytest.raises(loopq.StoreError, match="not trusted"):
            Producer(url).status()
    finally:
        server.__exit__()


def test_a_required_replica_must_have_each_write(server):
    with Producer(server.url + "?replicas=1", retry_for=0.2) as producer:
        with pytest.raises(loopq.TransportError, match="0 of the 1 required replicas") as raised:
            producer.submit(PROTOCOL, "cat")
        with Server({"replicaof": f"127.0.0.1 {server.port}"}) as replica:
            until(server.synced)
            producer.retry_for = 30
            assert producer.send(raised.value.request).duplicate
            for _ in range(50):
                assert replica.client.exists(f"loopq:{{default:0}}:c:{producer.submit(PROTOCOL, 'cat').command_id}")


def survive(site, upset):
    site.worker(processes=2)
    running = site.blocker(site.loop())
    receipts, expected = site.load(loops=12, each=12, sleep=0.05)
    until(lambda: len(site.starts()) > 20)
    upset(running)
    site.release()
    later = site.producer.submit(PROTOCOL, "cat")
    assert [receipt.wait(60).status for receipt in [running, later, *receipts]] == ["performed"] * 146
    site.check_order(expected)


@pytest.mark.parametrize("how", ["killed", "demoted"])
def test_sentinel_promotes_a_replica_under_load(tmp_path, how):
    with SentinelSet() as servers, Site(tmp_path, servers.url) as site:

        def upset(_):
            if how == "killed":
                servers.primary.kill()
            else:
                servers.sentinels[0].client.sentinel_failover("main")
            until(lambda: servers.sentinels[0].client.sentinel_master("main")["port"] == servers.replica.port)

        survive(site, upset)
        assert servers.replica.client.hget(site.key("counts"), "performed test@1 act") == b"145"


def owner(cluster, receipt):
    slot = key_slot(f"{{default:{receipt.session_id.int % 16}}}".encode())
    return slot, cluster.primaries[(slot > 5460) + (slot > 10922)]


def test_a_cluster_spreads_partitions_over_its_nodes(tmp_path):
    with Cluster() as cluster, Site(tmp_path, cluster.url) as site:
        exercise(site)
        assert site.producer.status().partitions == 16 and all(node.client.dbsize() for node in cluster.nodes)


def test_a_busy_partition_does_not_starve_another(tmp_path, server):
    with Site(tmp_path / "site", server.url + "?partitions=2") as site:
        busy, quiet = (site.producer.session(uuid.UUID(int=n)) for n in (2, 3))
        site.producer.send_many(busy.loop(str(n % 50), protocol=PROTOCOL).request("cat") for n in range(10_000))
        site.worker("--concurrency", 4)
        until(lambda: site.producer.status().finished > 20)
        assert quiet.loop("one", protocol=PROTOCOL).submit("cat").wait(60).ok
        assert site.producer.status().queued > 1000


def test_a_cluster_promotes_a_replica_under_load(tmp_path):
    with Cluster(replicas=True) as cluster, Site(tmp_path, cluster.url) as site:
        survive(site, lambda running: owner(cluster, running)[1].kill())


def test_a_partition_moves_to_another_node_under_load(tmp_path):
    with Cluster() as cluster, Site(tmp_path, cluster.url) as site:

        def reshard(running):
            slot, source = owner(cluster, running)
            target = next(node for node in cluster.nodes if node is not source)
            cluster.ask(target, "SETSLOT", slot, "IMPORTING", cluster.id(source))
            cluster.ask(source, "SETSLOT", slot, "MIGRATING", cluster.id(target))
            while keys := cluster.ask(source, "GETKEYSINSLOT", slot, 1):
                source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
                time.sleep(0.02)
            for node in [target, source, *cluster.nodes]:
                cluster.ask(node, "SETSLOT", slot, "NODE", cluster.id(target))

        survive(site, reshard)
