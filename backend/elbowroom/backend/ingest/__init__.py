"""From the wire to the fleet and the store: validation and batching."""
