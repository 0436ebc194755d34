"""Admitting the inputs of concurrent requests together, so that they share a script call and a disk sync."""

import asyncio

from loopq.errors import LoopqError
from loopq.producer import AsyncProducer
from loopq.requests import Request
from loopq.sending import Receipt
from loopq.store.async_runner import AsyncRunner

Sent = Receipt[AsyncRunner]


class Admitter:
    """A group is what arrives in one pass of the event loop, so no request waits for company."""

    def __init__(self, producer: AsyncProducer) -> None:
        self._producer = producer
        self._group: list[Request] = []
        self._sending: asyncio.Task[list[Sent | LoopqError]]

    async def admit(self, request: Request) -> Sent:
        if type(request) is not Request:
            return await self._producer.send(request)  # a control command must not share a full store's refusal
        if not self._group:
            self._sending = asyncio.create_task(self._send())
        index = len(self._group)
        self._group.append(request)
        result = (await asyncio.shield(self._sending))[index]
        if isinstance(result, LoopqError):
            raise result
        return result

    async def _send(self) -> list[Sent | LoopqError]:
        group, self._group = self._group, []
        return await self._producer.send_many(group)
