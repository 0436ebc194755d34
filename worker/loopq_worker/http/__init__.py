"""The HTTP API that `loopq serve` runs."""
