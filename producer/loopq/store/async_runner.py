"""Runs flows on asyncio. Any number of tasks share a few connections, and waiters share one for each partition."""

from __future__ import annotations

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import redis.asyncio.connection
from hiredis import pack_command
from redis import exceptions
from redis.exceptions import RedisError, ResponseError

from loopq.store.client import Store
from loopq.store.flow import Address, Emit, Flow, Hear, NotSent, Send, Sleep, Subscribe, T
from loopq.store.waiting import FRESH_SECONDS, LISTEN_SECONDS, MAX_IDLE_CONNECTIONS, listen

MAX_CALLS = 16  # at once, to one server; blocking reads are not counted


class _Ear(asyncio.Event):
    news: list[dict[str, Any]] | None = None


class _Inbox:
    """One blocking read that wakes every task waiting on a partition."""

    def __init__(self, runner: AsyncRunner, partition: int) -> None:
        self.name = os.urandom(12).hex()
        self.waiters: defaultdict[str, set[_Ear]] = defaultdict(set)
        self.pump: asyncio.Task[None] | None = None
        self._runner, self._partition = runner, partition

    async def hear(self, ear: _Ear, seconds: float) -> list[dict[str, Any]] | None:
        if not self.pump or self.pump.done():
            self.pump = asyncio.create_task(self._pump())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await ear.wait()
        ear.clear()
        return ear.news

    def leave(self, command_id: str, ear: _Ear) -> None:
        self.waiters[command_id].discard(ear)
        if not self.waiters[command_id]:
            del self.waiters[command_id]

    async def _pump(self) -> None:
        while self.waiters:
            heard = await self._runner.run(listen(self._runner.store, self._partition, self.name, LISTEN_SECONDS))
            for news in [{"id": id} for id in self.waiters] if heard is None else heard:
                for ear in self.waiters.get(news["id"], ()):
                    ear.news = [news]
                    ear.set()


class AsyncRunner:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._owner: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._idle: defaultdict[Address, list[tuple[Any, float]]] = defaultdict(list)
        self._permits: defaultdict[Address, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_CALLS))
        self._inboxes: dict[int, _Inbox] = {}
        self._inherited: list[object] = []

    async def run(self, flow: Flow[T]) -> T:
        return await self._advance(flow)  # type: ignore[no-any-return]

    async def stream(self, flow: Flow[None]) -> AsyncIterator[Any]:
        while (emitted := await self._advance(flow)) is not None:
            yield emitted.item

    async def close(self) -> None:
        self._check_owner()
        pumps = [inbox.pump for inbox in self._inboxes.values() if inbox.pump]
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        for connections in list(self._idle.values()):
            while connections:
                await connections.pop()[0].disconnect(nowait=True)

    def _check_owner(self) -> None:
        owner = os.getpid(), asyncio.get_running_loop()
        if owner != self._owner:
            if self._owner and self._owner[0] != owner[0]:
                # Collecting these would unregister them from the epoll set that the parent still uses.
                self._inherited.append((self._idle, self._inboxes))
            self._owner, self._idle, self._inboxes = owner, defaultdict(list), {}
            self._permits.clear()

    async def _advance(self, flow: Flow[Any]) -> Any:
        """Run to the flow's end or its next `Emit`."""
        self._check_owner()
        connection: Any = None
        address, permit, subscription, result = None, None, None, None
        error: Exception | None = None
        try:
            while True:
                try:
                    effect = flow.throw(error) if error else flow.send(result)
                except StopIteration as end:
                    return end.value
                result = error = None
                if not (type(effect) is Send and effect.address == address and connection and not effect.blocking):
                    await self._give_back(address, connection, permit)
                    connection = permit = None
                match effect:
                    case Send():
                        address = effect.address
                        if not connection and not effect.blocking:
                            await self._permits[address].acquire()
                            permit = self._permits[address]
                        busy, connection = connection, None
                        connection, result, error = await self._send(busy, effect)
                    case Sleep():
                        await asyncio.sleep(effect.seconds)
                    case Emit():
                        return effect
                    case Subscribe():
                        inbox = self._inboxes.get(effect.partition) or _Inbox(self, effect.partition)
                        self._inboxes[effect.partition], result = inbox, inbox.name
                        subscription = inbox, effect.command_id, _Ear()
                        inbox.waiters[effect.command_id].add(subscription[2])
                    case Hear():
                        assert subscription
                        result = await subscription[0].hear(subscription[2], effect.seconds)
        finally:
            if subscription:
                subscription[0].leave(*subscription[1:])
            await self._give_back(address, connection, permit)

    async def _send(self, connection: Any, send: Send) -> tuple[Any, Any, Exception | None]:
        """Gives the connection if it can be used again, and the reply or the error."""
        try:
            connection = connection or await self._take(send.address)
        except (RedisError, OSError) as cause:
            error = NotSent()
            error.__cause__ = cause
            return None, None, error
        try:
            # redis-py closes a connection whose call is cancelled, so no later call can read this one's reply.
            async with asyncio.timeout(send.timeout) as timeout:
                await connection.send_packed_command([pack_command(send.command)], check_health=False)
                if send.meanwhile:
                    send.meanwhile()
                    timeout.reschedule(asyncio.get_running_loop().time() + send.timeout)
                return connection, await connection.read_response(), None
        except ResponseError as refusal:
            return connection, None, refusal
        except RedisError as failure:
            return None, None, failure
        except TimeoutError:
            return None, None, exceptions.TimeoutError("timed out")

    async def _take(self, address: Address) -> Any:
        if idle := self._idle[address]:
            connection, used_at = idle.pop()
            with suppress(RedisError):
                if time.monotonic() - used_at < FRESH_SECONDS or not await connection.can_read():
                    return connection
            await connection.disconnect(nowait=True)
        connection = self.store.endpoint.connection(redis.asyncio.connection, address, None)
        async with asyncio.timeout(self.store.endpoint.timeout):
            await connection.connect()
        return connection

    async def _give_back(self, address: Any, connection: Any, permit: asyncio.Semaphore | None) -> None:
        if permit:
            permit.release()
        if connection and len(idle := self._idle[address]) < MAX_IDLE_CONNECTIONS:
            idle.append((connection, time.monotonic()))
        elif connection:
            await connection.disconnect(nowait=True)
