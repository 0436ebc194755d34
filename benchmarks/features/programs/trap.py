"""Says when it is ready, and when SIGTERM reached it."""

import signal
import sys
import time

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print("ready", file=sys.stderr, flush=True)
signal.sigwait({signal.SIGTERM})
sys.exit(repr(time.time()))
