"""The harness: load on a yard of its own, and benchmarks beside peers."""
