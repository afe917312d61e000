"""The enforcer, which holds borrowers to their memory. Nothing else of elbowroom writes to a node."""
