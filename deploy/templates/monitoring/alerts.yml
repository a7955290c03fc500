# These rules expect every target to have the label `role`, and every shard the label `shard`.
groups:
  - name: weir
    rules:
      - alert: WeirStalled
        expr: sum by (job) (rate(weir_steps_total{shard="0"}[5m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} takes no steps; weir status says what it waits for"}
      # All daemons exit when a job ends, so this fires only while another daemon still reports.
      - alert: WeirShardLost
        expr: max by (job, shard) (up{role="shard"}) == 0 and on (job) count by (job) (weir_steps_total)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} is paused without shard {{ $labels.shard }}"}
      - alert: WeirWorkerLost
        expr: max by (job) (weir_planned_workers - weir_workers) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} lacks {{ $value }} of its workers"}
      - record: instance:weir_busy_seconds_per_step:rate5m
        expr: >-
          sum by (job, instance) (rate(weir_step_seconds_total{role="worker", phase!="wait"}[5m]))
          / (sum by (job, instance) (rate(weir_steps_total{role="worker"}[5m])) > 0)
      - alert: WeirStraggler
        expr: >-
          instance:weir_busy_seconds_per_step:rate5m
          > on (job) group_left 2 * min by (job) (instance:weir_busy_seconds_per_step:rate5m)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes over twice as long for a step as the fastest worker"}
      - alert: WeirResidualGrowing
        expr: >-
          max by (job, instance) (avg_over_time(weir_residual_norm[5m]))
          > 2 * max by (job, instance) (avg_over_time(weir_residual_norm[5m] offset 30m))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} holds back ever more change; lower the ratio or the rate"}
      # If checkpoint.every is a number of steps, there is no interval metric, and 20 minutes is
      # used.
      - alert: WeirCheckpointOld
        expr: >-
          max by (job) (weir_checkpoint_age_seconds)
          > 3 * max by (job) (weir_checkpoint_interval_seconds or 1200 + 0 * weir_checkpoint_age_seconds)
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} has missed two checkpoints; look at shard 0's disk"}
      - alert: WeirDiverging
        expr: max by (job) (weir_diverging) == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} is diverging; weir status names a checkpoint to go back to"}
      - alert: WeirPushRefused
        expr: max by (job) (increase(weir_refused_pushes_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} has refused a huge change; weir status names the worker"}
      - alert: WeirMirrorFailing
        expr: max by (job) (weir_mirror_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} cannot copy its checkpoints to checkpoint.mirror"}
