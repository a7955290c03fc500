
            - {name: data, mountPath: @WORKDIR@}
