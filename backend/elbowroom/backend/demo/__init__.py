"""A made-up cluster to look at. Nothing here was measured, and all of it is sent as simulated."""
