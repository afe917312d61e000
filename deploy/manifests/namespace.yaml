apiVersion: v1
kind: Namespace
metadata:
  name: elbowroom
  labels:
    # No stricter level admits the agent's hostPath mounts. The other pods meet "restricted".
    pod-security.kubernetes.io/enforce: privileged
