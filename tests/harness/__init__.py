"""What the tests and benchmarks run the relay with: stand-in servers, real clients, processes."""
