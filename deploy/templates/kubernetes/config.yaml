apiVersion: v1
kind: ConfigMap
metadata: {name: @NAME@, namespace: @NAMESPACE@, labels: {app: @NAME@}}
data:
  job.yaml: @JOB@
