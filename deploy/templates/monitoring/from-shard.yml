    static_configs:
@SHARDS@    # Shard 0 knows the workers.
    http_sd_configs:
      - {url: @URL@, refresh_interval: 10s}
