"""One package per method, and their shared base classes and preprocessing."""
