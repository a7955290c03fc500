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
# The shard is a Job, because a StatefulSet would restart it after training has ended.
apiVersion: batch/v1
kind: Job
metadata: {name: @NAME@-shard-@SHARD@, namespace: @NAMESPACE@, labels: {app: @NAME@}}
spec:
  backoffLimit: 1000000
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata:
      labels: {app: @NAME@, daemon: shard-@SHARD@}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: @GRACE@
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: weir
          image: @IMAGE@
          command: @COMMAND@
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 500m}}
          ports:
            - {name: grpc, containerPort: @PORT@}
            - {name: metrics, containerPort: @SHARD_METRICS@}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}@LIVENESS@
          volumeMounts:
            - {name: job, mountPath: /etc/weir, readOnly: true}
            - {name: state, mountPath: /var/lib/@NAME@}
      volumes:
        - {name: job, projected: {defaultMode: 288, sources: @SOURCES@}}  # 288 is mode 0440
        - {name: state, @VOLUME@}
