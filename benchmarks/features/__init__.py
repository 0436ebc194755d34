"""loopq alone, feature by feature, small and large: `python -m benchmarks.features [NAME...]`."""
