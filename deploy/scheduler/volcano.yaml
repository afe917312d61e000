# Volcano's scheduler, with elbowroom as its extender plugin. If you have changed this ConfigMap, add the plugin to yours.
# Checked against the wire format in Volcano's source, and not against a running Volcano.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-scheduler-configmap
  namespace: volcano-system
data:
  volcano-scheduler.conf: |
    actions: "enqueue, allocate, backfill"
    tiers:
      - plugins:
          - name: priority
          - name: gang
          - name: conformance
      - plugins:
          - name: overcommit
          - name: drf
          - name: predicates
          - name: proportion
          - name: nodeorder
          - name: extender
            arguments:
              extender.urlPrefix: http://elbowroom.elbowroom.svc:9741/volcano
              extender.prioritizeVerb: prioritize
              # One call for every node and pod. Only of use with ceilings in the profile.
              # extender.predicateVerb: predicate
              extender.httpTimeout: 500ms
              extender.ignorable: true
