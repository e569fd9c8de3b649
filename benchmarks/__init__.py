"""Benchmarks: Weighbridge beside a reference, as whole processes, in one run."""
