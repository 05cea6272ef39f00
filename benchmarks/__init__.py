"""Each step timed beside its peer. Run `make bench`, or `python -m benchmarks NAME ...`."""
