---
apiVersion: v1
kind: Service
metadata: {name: @NAME@-shard-@SHARD@, namespace: @NAMESPACE@, labels: {app: @NAME@}}
spec:
  selector: {app: @NAME@, daemon: shard-@SHARD@}
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: @PORT@}
    - {name: metrics, port: @SHARD_METRICS@}
---
# The shard is a Job, because a StatefulSet would restart it after training has ended. It has no
# podFailurePolicy, because a Job with one replaces a pod only once it has ended, and a pod on a lost
# node never does. OnFailure restarts it in place, with a back-off that resets, unlike the Job's.
apiVersion: batch/v1
kind: Job
metadata: {name: @NAME@-shard-@SHARD@, namespace: @NAMESPACE@, labels: {app: @NAME@}}
spec:
  backoffLimit: 100
  template:
    metadata:
      labels: {app: @NAME@, daemon: shard-@SHARD@}
    spec:
      restartPolicy: OnFailure
@TOLERATIONS@      terminationGracePeriodSeconds: @GRACE@
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: weir
          image: @IMAGE@
          command: @COMMAND@
          envFrom: [{secretRef: {name: @NAME@-environment, optional: true}}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 500m}}
          ports:
            - {name: grpc, containerPort: @PORT@}
            - {name: metrics, containerPort: @SHARD_METRICS@}
          readinessProbe: {httpGet: @READY@}@LIVENESS@
          volumeMounts:
            - {name: job, mountPath: /etc/weir, readOnly: true}
            - {name: state, mountPath: /var/lib/@NAME@}
      volumes:
        - {name: job, projected: {defaultMode: 288, sources: @SOURCES@}}  # 288 is mode 0440
        - {name: state, @VOLUME@}
