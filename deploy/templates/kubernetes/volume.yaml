# The checkpoints and the model. It has no label, so that deleting the job by its label spares it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: @NAME@, namespace: @NAMESPACE@}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: @SIZE@}}
