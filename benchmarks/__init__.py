"""Measurements that are too long for the test suite: speed, the soak and the fuzzers."""
