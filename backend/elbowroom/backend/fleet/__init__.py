"""What is known now, in memory: systems, nodes, pods, workloads and pending placements."""
