"""Hardware counters: the catalog says what to count, sysfs how to encode it, and a binding opens it."""
