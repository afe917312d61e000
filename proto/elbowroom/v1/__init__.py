"""The wire format, and the little that the agent, the backend and their clients must agree on."""
