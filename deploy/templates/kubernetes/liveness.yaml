
          startupProbe: {httpGet: @HEALTH@, failureThreshold: 60}
          livenessProbe: {httpGet: @HEALTH@, timeoutSeconds: 5, failureThreshold: 6}
