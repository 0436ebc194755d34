"""Runs flows on blocking sockets. One runner serves any number of threads, and a forked child."""

from __future__ import annotations

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import redis.connection
from hiredis import pack_command
from redis.exceptions import RedisError, ResponseError

from loopq.store.client import Store
from loopq.store.flow import Address, Emit, Flow, Hear, NotSent, Send, Sleep, Subscribe, T
from loopq.store.waiting import FRESH_SECONDS, MAX_IDLE_CONNECTIONS, listen


class SyncRunner:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._pid = os.getpid()
        self._idle: defaultdict[Address, deque[tuple[Any, float]]] = defaultdict(deque)

    def run(self, flow: Flow[T]) -> T:
        return self._advance(flow)  # type: ignore[no-any-return]

    def stream(self, flow: Flow[None]) -> Iterator[Any]:
        while (emitted := self._advance(flow)) is not None:
            yield emitted.item

    def close(self) -> None:
        idle, self._idle = self._idle, defaultdict(deque)
        for connections in idle.values():
            for connection, _ in connections:
                connection.disconnect()

    def _advance(self, flow: Flow[Any]) -> Any:
        """Run to the flow's end or its next `Emit`."""
        connection, address, inbox, result = None, None, None, None
        error: Exception | None = None
        try:
            while True:
                try:
                    effect = flow.throw(error) if error else flow.send(result)
                except StopIteration as end:
                    return end.value
                result = error = None
                if connection and not (type(effect) is Send and effect.address == address):
                    self._give_back(address, connection)
                    connection = None
                try:
                    match effect:
                        case Send():
                            # While a reply is outstanding nothing holds the connection, so an interrupt drops it.
                            busy, connection, address = connection or self._take(effect.address), None, effect.address
                            try:
                                busy.send_packed_command([pack_command(effect.command)], check_health=False)
                                if effect.meanwhile:
                                    effect.meanwhile()
                                if effect.timeout > self.store.endpoint.timeout + 0.01:
                                    result = busy.read_response(timeout=effect.timeout)
                                else:
                                    result = busy.read_response()
                            except ResponseError as refusal:
                                error = refusal
                            connection = busy
                        case Sleep():
                            time.sleep(effect.seconds)
                        case Emit():
                            return effect
                        case Subscribe():
                            inbox = effect.partition, os.urandom(12).hex()
                            result = inbox[1]
                        case Hear():
                            assert inbox
                            result = self._advance(listen(self.store, *inbox, effect.seconds))
                except (NotSent, RedisError) as failure:
                    error = failure
        finally:
            if connection:
                self._give_back(address, connection)

    def _take(self, address: Address) -> Any:
        if self._pid != os.getpid():
            self._pid, self._idle = os.getpid(), defaultdict(deque)  # the parent's sockets are the parent's
        try:
            connection, used_at = self._idle[address].pop()
            if time.monotonic() - used_at < FRESH_SECONDS or not connection.can_read():
                return connection
        except (IndexError, RedisError):
            pass
        try:
            connection = self.store.endpoint.connection(redis.connection, address, self.store.endpoint.timeout)
            connection.connect()
        except (RedisError, OSError) as error:
            raise NotSent from error
        return connection

    def _give_back(self, address: Any, connection: Any) -> None:
        if len(idle := self._idle[address]) < MAX_IDLE_CONNECTIONS:
            idle.append((connection, time.monotonic()))
        else:
            connection.disconnect()
