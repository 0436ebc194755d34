"""A running worker: its leases, its slots, its processes, and the embedded server."""
