    static_configs:
@SHARDS@    # Shard 0 serves the list of the workers' metrics addresses.
    http_sd_configs:
      - {url: @URL@, refresh_interval: 10s, tls_config: @TLS@}
