"""Benchmarks of knownby against peer libraries. `harness.py` describes how to add one."""
