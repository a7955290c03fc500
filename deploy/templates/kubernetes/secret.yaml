apiVersion: v1
kind: Secret
metadata: {name: @NAME@-@ROLE@, namespace: @NAMESPACE@, labels: {app: @NAME@}}
data: @DATA@
