"""The signature that the sender and the receiver share."""

import hmac
import os
import sys


def read_secret() -> bytes:
    if len(secret := os.environb.get(b"WEBHOOK_SECRET", b"")) < 16:
        sys.exit("set WEBHOOK_SECRET to at least 16 characters, such as `openssl rand -hex 24` prints")
    return secret


def sign(secret: bytes, delivery: str, timestamp: str, body: bytes) -> str:
    """It covers the id too. Otherwise a captured delivery could be sent again under a new id, and would run again."""
    return hmac.new(secret, f"{delivery}\n{timestamp}\n".encode() + body, "sha256").hexdigest()
