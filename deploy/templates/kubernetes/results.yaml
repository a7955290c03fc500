# This pod mounts the job's volume for an hour. Apply it after the job has ended, and then run:
# kubectl cp @NAME@-results:/results/output output
apiVersion: v1
kind: Pod
metadata: {name: @NAME@-results, namespace: @NAMESPACE@, labels: {app: @NAME@}}
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: results
      image: @IMAGE@
      command: [sleep, "3600"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: state, mountPath: /results, readOnly: true}
  volumes:
    - {name: state, persistentVolumeClaim: {claimName: @NAME@}}
