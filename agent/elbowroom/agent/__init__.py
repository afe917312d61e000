"""The node agent: reads one machine and streams what it finds to a backend."""
