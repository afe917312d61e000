"""Readers of /proc, /sys and /etc. Each takes the host's root, and answers None for what the host does not say."""
