"""Interrupt latency and running costs, beside other agent libraries. See docs/benchmarks.md."""
