# A Prometheus configuration for the cluster in docs/running.md. Start every daemon with
#   --metrics-host 0.0.0.0 --metrics-port 9470
# and list the machines here.
scrape_configs:
  - job_name: weir
    scrape_interval: 10s
    static_configs:
      - targets: ["shard-0:9470", "shard-1:9470"]
        labels: {role: shard}
      - targets: ["worker-0:9470", "worker-1:9470", "worker-2:9470", "worker-3:9470"]
        labels: {role: worker}
