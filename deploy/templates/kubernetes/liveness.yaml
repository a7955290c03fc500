
          startupProbe: {httpGet: {path: /healthz, port: metrics}, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
