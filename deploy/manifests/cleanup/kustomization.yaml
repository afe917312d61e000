# Removes what the backend wrote to nodes. It refuses until the backend's Deployment has been deleted.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cleanup.yaml]
components: [../image]
