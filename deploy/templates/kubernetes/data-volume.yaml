
        - {name: data, persistentVolumeClaim: {claimName: @CLAIM@}}
