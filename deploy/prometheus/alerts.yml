# docs/dashboard.md says what to do about each. `promtool test rules alerts.test.yml` tests them.
groups:
  - name: muster
    rules:
      - alert: MusterDown
        # A pod that is gone has no `up`, so this remembers the targets of the last day.
        expr: |
          max_over_time(up{job="muster"}[1d]) unless on (instance) up{job="muster"} == 1
          or absent_over_time(up{job="muster"}[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The aggregator{{ with $labels.instance }} at {{ . }}{{ end }} is gone, or is not answering.
          description: Ranks will block once their rings are full. See its pod or service, its log, and the scrape's error.

      - alert: MusterNotReady
        expr: muster_ready == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The aggregator at {{ $labels.instance }} has not been ready for 15 minutes.
          description: /readyz says whether it is recovering or draining.

      - alert: MusterRestarting
        expr: changes(muster_start_time_seconds[30m]) >= 3
        labels:
          severity: critical
        annotations:
          summary: The aggregator at {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.
          description: See its log, and the kernel's for the OOM killer.

      - alert: MusterStraggler
        expr: muster_straggler_wait_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: A dataset on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its last rank.
          description: The dashboard and `muster ls` name the rank and its host.

      - alert: MusterDatasetsFailed
        expr: increase(muster_datasets_failed_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A dataset on {{ $labels.instance }} has failed.
          description: The dashboard and `muster ls` give the reason.

      - alert: MusterWorkersLost
        expr: increase(muster_workers_lost_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The aggregator at {{ $labels.instance }} has lost a worker.
          description: It was silent for a lease, or broke the protocol. `muster stats` names its host.

      - alert: MusterLinksFlapping
        expr: increase(muster_reconnects_total[10m]) / clamp_min(muster_workers, 1) > 3
        labels:
          severity: warning
        annotations:
          summary: Workers of {{ $labels.instance }} have reconnected {{ $value | printf "%.0f" }} times each in 10 minutes.
          description: No row is lost by that, but the network is at fault. `muster stats` shows whose.

      - alert: MusterFailovers
        expr: increase(muster_failovers_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A worker of {{ $labels.instance }} has moved off a link that failed.
          description: No row is lost by that, but it may now be slower. The aggregator's log names the rank, the NICs and the cause.

      - alert: MusterNicDown
        # A port that has never had a cable is no fault.
        expr: muster_nic_up == 0 and max_over_time(muster_nic_up[1d]) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.nic }}:{{ $labels.port }} of {{ $labels.instance }} has gone down.
          description: Workers use its other ports, or tcp. Check the cable, the switch and the kernel's log.

      - alert: MusterRanksStalled
        expr: rate(muster_stalled_seconds_total[5m]) / clamp_min(muster_workers, 1) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Ranks of {{ $labels.instance }} spend {{ $value | humanizePercentage }} of their time waiting to push.
          description: Check their transport in `muster stats`, then the aggregator's disk and cores.

      - alert: MusterConnectionsRefused
        expr: rate(muster_connections_refused_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The aggregator at {{ $labels.instance }} keeps turning connections away.
          description: Its log says why. A wrong token or a quota is likely.

      - alert: MusterMemoryFull
        expr: muster_memory_used_bytes / muster_memory_budget_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The aggregator at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget.
          description: Assembly and metrics fail when they do not fit. Raise --memory, or lower --keep.

      - alert: MusterPinnedMemoryFull
        expr: muster_pinned_bytes / muster_pinned_budget_bytes > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The aggregator at {{ $labels.instance }} has pinned {{ $value | humanizePercentage }} of what it may.
          description: New workers get the smallest windows, which are slower.

      - alert: MusterDiskFull
        expr: muster_disk_free_bytes / muster_disk_size_bytes < 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The disk of {{ $labels.instance }} has only {{ $value | humanizePercentage }} free.
          description: Pushes are refused when it is full. Use `muster rm`, or set --retain.
