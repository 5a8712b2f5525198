"""Two suites of small problems, on which the default calls run beside tuned peers."""
