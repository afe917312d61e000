# deploy/make-secrets && kubectl apply -k deploy/manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, elbowroom.yaml]
components: [image]
