"""Check a delivery's signature, and queue it under its id."""

import hmac
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from signing import read_secret, sign
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from loopq import AsyncProducer
from loopq.commands import CommandError, parse_json
from loopq.errors import IdempotencyCollisionError, InvalidRequestError, StoreError, TransportError

MAX_BODY_BYTES = 1 << 20
# Far shorter than the 7 days for which loopq remembers a key, so a replay is either stale or a duplicate.
MAX_AGE_SECONDS = 300

secret = read_secret()
producer = AsyncProducer(retry_for=2)


async def verified(request: Request) -> tuple[str, bytes]:
    """The delivery's id and body."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, "the body is over 1 MiB")
    delivery, timestamp, signature = (request.headers.get(f"webhook-{n}", "") for n in ("id", "timestamp", "signature"))
    if not hmac.compare_digest(signature.encode(), sign(secret, delivery, timestamp, bytes(body)).encode()):
        raise HTTPException(401, "the signature is wrong")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > MAX_AGE_SECONDS:
        raise HTTPException(401, "the timestamp is not within 5 minutes of now")
    return delivery, bytes(body)


async def receive(request: Request) -> JSONResponse:
    delivery, body = await verified(request)
    try:
        receipt = await producer.submit("orders@1", "record", parse_json(body), key=delivery)
    except IdempotencyCollisionError:
        raise HTTPException(409, "this id was delivered before, with another body") from None
    except (CommandError, InvalidRequestError) as error:
        raise HTTPException(422, str(error)) from None
    except (TransportError, StoreError):
        raise HTTPException(503, "deliver it again later") from None
    answer = {"command_id": str(receipt.command_id), "duplicate": receipt.duplicate}
    return JSONResponse(answer, 200 if receipt.duplicate else 202)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with producer:
        yield


app = Starlette(routes=[Route("/webhook", receive, methods=["POST"])], lifespan=lifespan)
