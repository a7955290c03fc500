# This volume holds the checkpoints and the model. It has no label, so deleting the job's resources
# by their label does not delete it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: @NAME@, namespace: @NAMESPACE@}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: @SIZE@}}
