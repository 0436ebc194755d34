"""Confines programs with Landlock, seccomp and, where the host allows them, namespaces."""

from loopq_worker.sandbox.hints import hint

__all__ = ["hint"]
