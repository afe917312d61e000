# Name your image here. The install and the cleanup both use it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: elbowroom
    newName: elbowroom
