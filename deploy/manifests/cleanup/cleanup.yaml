# Made by deploy/render from deploy/chart. Do not edit.
---
# Source: elbowroom/templates/cleanup/job.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: elbowroom-cleanup
  namespace: "elbowroom"
  labels:
    app.kubernetes.io/name: elbowroom
    app.kubernetes.io/instance: "elbowroom"
    app.kubernetes.io/component: cleanup
    app.kubernetes.io/version: "0.1.0"
---
# Source: elbowroom/templates/cleanup/job.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: elbowroom-cleanup
  labels:
    app.kubernetes.io/name: elbowroom
    app.kubernetes.io/instance: "elbowroom"
    app.kubernetes.io/component: cleanup
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, get, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
# Source: elbowroom/templates/cleanup/job.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: elbowroom-cleanup
  labels:
    app.kubernetes.io/name: elbowroom
    app.kubernetes.io/instance: "elbowroom"
    app.kubernetes.io/component: cleanup
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: elbowroom-cleanup
subjects:
  - kind: ServiceAccount
    name: elbowroom-cleanup
    namespace: "elbowroom"
---
# Source: elbowroom/templates/cleanup/job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: elbowroom-cleanup
  namespace: "elbowroom"
  labels:
    app.kubernetes.io/name: elbowroom
    app.kubernetes.io/instance: "elbowroom"
    app.kubernetes.io/component: cleanup
    app.kubernetes.io/version: "0.1.0"
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: elbowroom
        app.kubernetes.io/instance: "elbowroom"
        app.kubernetes.io/component: cleanup
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: elbowroom-cleanup
      restartPolicy: Never
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: await-backend
          image: "elbowroom:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - python
            - -c
            - |
              """Waits until the backend's pods are gone, so that none writes to a node after the cleanup has."""

              import sys
              import time

              from lightkube import Client
              from lightkube.resources.core_v1 import Pod

              namespace, release = sys.argv[1:]
              ours = {"name": "elbowroom", "instance": release, "component": "backend"}
              labels = {f"app.kubernetes.io/{key}": value for key, value in ours.items()}
              client = Client()
              # A pod on a lost node is Terminating for ever. Its rights went with the release, so it is safe to go on.
              deadline = time.monotonic() + 90
              while time.monotonic() < deadline and list(client.list(Pod, namespace=namespace, labels=labels)):
                  time.sleep(1)
          args: ["elbowroom", "elbowroom"]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: cleanup
          image: "elbowroom:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [cleanup, --in-cluster]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
