# The scheduler of kubernetes-sigs/scheduler-plugins, with elbowroom in place of load-watcher.
# Checked against the wire format in load-watcher's source, and not against a running Trimaran.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false
profiles:
  - schedulerName: trimaran
    plugins:
      score:
        enabled:
          - name: LoadVariationRiskBalancing
    pluginConfig:
      # TargetLoadPacking and LowRiskOverCommitment take the same address.
      - name: LoadVariationRiskBalancing
        args:
          # No slash at the end: the plugin appends /watcher as it is.
          watcherAddress: http://elbowroom.elbowroom.svc:9741
