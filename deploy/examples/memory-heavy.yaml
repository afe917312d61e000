# Few CPUs and much memory traffic. It prefers a node with a quiet memory bus, even one whose cores are busy.
#   elbowroom scores --pod deploy/examples/memory-heavy.yaml
apiVersion: v1
kind: Pod
metadata:
  name: memory-heavy
  annotations:
    elbowroom.io/memory-bandwidth: 60G  # bytes a second
spec:
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: {cpu: "4", memory: 32Gi}
