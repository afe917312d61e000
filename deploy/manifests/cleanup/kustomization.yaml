# Removes what the backend wrote to nodes. It waits for the backend's pods to go, so stop those first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cleanup.yaml]
components: [../image]
