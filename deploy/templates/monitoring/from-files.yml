    # Each daemon writes its metrics address to a file in targets/ when it starts.
    file_sd_configs:
      - {files: [targets/*.json], refresh_interval: 10s}
