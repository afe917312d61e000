"""Getting samples to the backend: each stays in the spool until it is acknowledged, or is counted as dropped."""
