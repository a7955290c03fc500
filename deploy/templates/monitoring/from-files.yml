    # Each daemon writes its address there as it starts.
    file_sd_configs:
      - {files: [targets/*.json], refresh_interval: 10s}
