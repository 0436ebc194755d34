"""A submission as a JSON object: a line of `loopq submit --file`."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from loopq.errors import InvalidRequestError
from loopq.requests import Request, input_request, make_route, run_blocks, tool_use

_route = lru_cache(1024)(make_route)  # deriving ids from names is a quarter of the work


class JobStep(Struct, forbid_unknown_fields=True):
    action: str
    arguments: Any = None


class Job(Struct, forbid_unknown_fields=True, kw_only=True):
    """One `action`, or several `steps`. Steps, or an `intent`, set the loop's earlier evidence aside."""

    protocol: str | None = None
    action: str | None = None
    arguments: Any = None
    steps: list[JobStep] | None = None
    intent: str | None = None
    loop: str | None = None
    session: str | None = None
    key: str | int | None = None

    def request(self) -> Request:
        if (self.action is None) == (self.steps is None) or (self.steps is not None and self.arguments is not None):
            raise InvalidRequestError("a job has either an action, with its arguments, or steps")
        if self.loop is None and self.protocol is None:
            raise InvalidRequestError("a job needs a protocol, or a loop that exists")
        route = _route(self.session, self.loop, self.protocol)
        if self.action is not None and self.intent is None:
            return input_request(route, [tool_use(self.action, self.arguments)], self.key)
        steps = self.steps if self.action is None else [JobStep(self.action, self.arguments)]
        blocks = run_blocks([(step.action, step.arguments) for step in steps or ()], self.intent or "")
        return input_request(route, blocks, self.key)


def to_job(value: Any) -> Job:
    try:
        return msgspec.convert(value, Job)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"{str(error)[:300]}; a job has {', '.join(Job.__struct_fields__)}") from None
