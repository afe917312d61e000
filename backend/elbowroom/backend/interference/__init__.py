"""Learns how much each workload suffers from its neighbours, and how much it harms them."""
