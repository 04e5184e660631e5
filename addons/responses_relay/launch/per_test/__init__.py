"""The relay of a test suite, in which each test has a recording of its own."""
