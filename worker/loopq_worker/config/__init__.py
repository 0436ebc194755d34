"""Reads and checks an operator's folder: bindings files, protocol documents and `loopq.toml`."""

from loopq_worker.config.services import BoundAction, Config, Service, load
from loopq_worker.config.settings import StoreSettings

__all__ = ["BoundAction", "Config", "Service", "StoreSettings", "load"]
