  - path: @PATH@
    permissions: "@MODE@"
    encoding: b64
    content: @CONTENT@
