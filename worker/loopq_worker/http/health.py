"""Whether the store can be used."""

import asyncio

from loopq.errors import LoopqError
from loopq.producer import AsyncProducer


class Health:
    """Anyone may ask, so all who ask at once share one probe."""

    def __init__(self, producer: AsyncProducer) -> None:
        self._producer = producer
        self._probe: asyncio.Task[bool] | None = None

    async def check(self) -> bool:
        if not self._probe or self._probe.done():
            self._probe = asyncio.create_task(self._ask())
        return await asyncio.shield(self._probe)

    async def _ask(self) -> bool:
        try:
            await self._producer.cursor()  # a script in each partition, which a read-only server refuses
        except LoopqError:
            return False
        return True
