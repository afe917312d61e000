# The scheduler that 'make plugin' builds, with the plugin on: kube-scheduler --config=THIS_FILE.
# If yours has a configuration already, add the plugin to each of its profiles.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  # Where kubeadm keeps it. With --config, the flag --kubeconfig is ignored.
  kubeconfig: /etc/kubernetes/scheduler.conf
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled: [{name: Elbowroom, weight: 5}]
    pluginConfig:
      - name: Elbowroom
        args:
          backend: elbowroom.elbowroom.svc:9740
          # A scheduler on the host network, such as kubeadm's, cannot resolve that name. Give the Service's cluster IP
          # there, and the name here:
          # serverName: elbowroom.elbowroom.svc
          # The chart keeps these two in the Secrets elbowroom-tls and elbowroom-read-token.
          caFile: /etc/elbowroom/tls/ca.crt
          tokenFile: /etc/elbowroom/read-token/token
