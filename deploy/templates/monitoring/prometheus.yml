rule_files: [alerts.yml]
scrape_configs:
  - job_name: @NAME@
    scrape_interval: 5s
    scheme: @SCHEME@
    tls_config: @TLS@
