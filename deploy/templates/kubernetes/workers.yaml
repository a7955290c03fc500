# `completions` is left out so that Kubernetes stops replacing pods once any worker has exited
# successfully, which it does when training ends.
apiVersion: batch/v1
kind: Job
metadata: {name: @NAME@-workers, namespace: @NAMESPACE@, labels: {app: @NAME@}}
spec:
  parallelism: @WORKERS@
  backoffLimit: @RETRIES@
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: Ignore, onExitCodes: {operator: In, values: [75]}}
  template:
    metadata:
      labels: {app: @NAME@, daemon: worker}
    spec:
      restartPolicy: Never
@TOLERATIONS@      terminationGracePeriodSeconds: @GRACE@
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: weir
          image: @IMAGE@
          command: @COMMAND@
          workingDir: @WORKDIR@
          env:
            - {name: XDG_CACHE_HOME, value: /var/cache/weir}
            # The image may have no entry for this user, whose name and home PyTorch looks up.
            - {name: HOME, value: /var/cache/weir}
            - {name: USER, value: weir}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: @REQUESTS@, limits: @LIMITS@}
          ports:
            - {name: metrics, containerPort: @WORKER_METRICS@}
          readinessProbe: {httpGet: @READY@}@LIVENESS@
          volumeMounts:
            - {name: job, mountPath: /etc/weir, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: cache, mountPath: /var/cache/weir}@DATA_MOUNT@
      volumes:
        - {name: job, projected: {defaultMode: 288, sources: @SOURCES@}}  # 288 is mode 0440
        - {name: shared-memory, emptyDir: {medium: Memory}}  # data loaders need more than 64 MB
        - {name: cache, emptyDir: {}}@DATA_VOLUME@
