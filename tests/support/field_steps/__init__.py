"""The steps in which tests/field writes its hosts. Each takes the host, and at most one value."""
