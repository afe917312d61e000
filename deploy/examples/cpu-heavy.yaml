# Many CPUs and little memory traffic. It prefers a node with idle cores, even one whose memory bus is busy.
#   elbowroom scores --pod deploy/examples/cpu-heavy.yaml
apiVersion: v1
kind: Pod
metadata:
  name: cpu-heavy
  annotations:
    elbowroom.io/memory-bandwidth: 500M  # bytes a second
spec:
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: {cpu: "32", memory: 8Gi}
