# Each test has one instance for which a rule must fire, beside others for which none may.
# Values are a minute apart.
rule_files:
  - alerts.yml

tests:
  - name: down for two minutes
    interval: 1m
    input_series:
      - { series: 'up{job="muster", instance="down"}', values: 1 0x10 }
      - { series: 'up{job="muster", instance="blip"}', values: 1 1 1 0 0 1x5 }
      - { series: 'up{job="node", instance="other"}', values: 0x10 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing", instance!=""})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="MusterDown", instance="down"}', value: 1 }

  - name: one of several pods is gone, but not one that was soon replaced
    interval: 1m
    input_series:
      - { series: 'up{job="muster", instance="a/muster-0", namespace="a"}', values: 1 1 0 stale }
      - { series: 'up{job="muster", instance="b/muster-0", namespace="b"}', values: 1 1 stale 1x60 }
      - { series: 'up{job="muster", instance="c/muster-0", namespace="c"}', values: 1x60 }
      - { series: 'up{job="node", instance="other"}', values: 1 stale }
    promql_expr_test:
      - expr: &all_labels ALERTS{alertstate="firing"} * 1
        eval_time: 3m
        exp_samples: []
      - expr: *all_labels
        eval_time: 4m
        exp_samples: &gone
          - labels: '{alertname="MusterDown", alertstate="firing", severity="critical", job="muster", instance="a/muster-0", namespace="a"}'
            value: 1
      - expr: *all_labels
        eval_time: 1h
        exp_samples: *gone

  - name: the only pod is gone, for over a day
    interval: 1m
    input_series:
      - { series: 'up{job="muster", instance="a/muster-0", namespace="a"}', values: 1 1 stale }
    promql_expr_test:
      - expr: *all_labels
        eval_time: 4m
        exp_samples: *gone
      - expr: *all_labels
        eval_time: 25h
        exp_samples:
          - labels: '{alertname="MusterDown", alertstate="firing", severity="critical", job="muster"}'
            value: 1

  - name: not ready for a quarter of an hour
    interval: 1m
    input_series:
      - { series: 'muster_ready{instance="stuck"}', values: 0x20 }
      - { series: 'muster_ready{instance="recovered"}', values: 0x10 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="MusterNotReady", instance="stuck"}', value: 1 }

  - name: three restarts in half an hour
    interval: 1m
    input_series:
      - { series: 'muster_start_time_seconds{instance="crashing"}', values: 0 60 120 180x60 }
      - { series: 'muster_start_time_seconds{instance="upgraded"}', values: 0 60 120x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="MusterRestarting", instance="crashing"}', value: 1 }
      - expr: *firing
        eval_time: 40m
        exp_samples: []

  - name: a wait of over ten minutes
    interval: 1m
    input_series:
      - { series: 'muster_straggler_wait_seconds{instance="held"}', values: 0+60x15 }
      - { series: 'muster_straggler_wait_seconds{instance="sealed"}', values: 0+60x9 0x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="MusterStraggler", instance="held"}', value: 1 }

  - name: a failed dataset, but not an old one or a restart
    interval: 1m
    input_series:
      - { series: 'muster_datasets_failed_total{instance="failed"}', values: 0 0 1x20 }
      - { series: 'muster_datasets_failed_total{instance="restarted"}', values: 4 4 4 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="MusterDatasetsFailed", instance="failed"}', value: 1 }
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a lost worker, but not an old one or a restart
    interval: 1m
    input_series:
      - { series: 'muster_workers_lost_total{instance="lost"}', values: 0 0 1x20 }
      - { series: 'muster_workers_lost_total{instance="restarted"}', values: 4 4 4 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="MusterWorkersLost", instance="lost"}', value: 1 }
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: many reconnects for each worker, but not one each
    interval: 1m
    input_series:
      - { series: 'muster_reconnects_total{instance="flapping"}', values: 0+4x10 }
      - { series: 'muster_workers{instance="flapping"}', values: 8x10 }
      - { series: 'muster_reconnects_total{instance="large"}', values: 0x4 1024x5 }
      - { series: 'muster_workers{instance="large"}', values: 1024x10 }
      - { series: 'muster_reconnects_total{instance="empty"}', values: 0x4 1x5 }
      - { series: 'muster_workers{instance="empty"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="MusterLinksFlapping", instance="flapping"}', value: 1 }

  - name: a recent failover, but not an old one or a restart
    interval: 1m
    input_series:
      - { series: 'muster_failovers_total{instance="recent"}', values: 0x15 1x5 }
      - { series: 'muster_failovers_total{instance="old"}', values: 0 3x20 }
      - { series: 'muster_failovers_total{instance="restarted"}', values: 3x15 0x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="MusterFailovers", instance="recent"}', value: 1 }

  - name: a port that has gone down, but not one that came back or was never up
    interval: 1m
    input_series:
      - { series: 'up{job="muster", instance="a"}', values: 1x12 }
      - { series: 'muster_nic_up{instance="a", nic="mlx5_0", port="1"}', values: 1 1 0x10 }
      - { series: 'muster_nic_up{instance="a", nic="mlx5_0", port="2"}', values: 0x12 }
      - { series: 'muster_nic_up{instance="a", nic="mlx5_1", port="1"}', values: 1x3 0 0 1x6 }
    promql_expr_test:
      - expr: *all_labels
        eval_time: 3m
        exp_samples: []
      - expr: *all_labels
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="MusterNicDown", alertstate="firing", severity="warning", instance="a", nic="mlx5_0", port="1"}'
            value: 1

  - name: stalls of over a tenth of the ranks' time
    interval: 1m
    input_series:
      - { series: 'muster_stalled_seconds_total{instance="stalled"}', values: 0+60x20 }
      - { series: 'muster_workers{instance="stalled"}', values: 4x20 }
      - { series: 'muster_stalled_seconds_total{instance="large"}', values: 0+60x20 }
      - { series: 'muster_workers{instance="large"}', values: 64x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="MusterRanksStalled", instance="stalled"}', value: 1 }

  - name: refusals that go on, but not one burst
    interval: 1m
    input_series:
      - { series: 'muster_connections_refused_total{instance="steady"}', values: 0+1x20 }
      - { series: 'muster_connections_refused_total{instance="burst"}', values: 0x9 500x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="MusterConnectionsRefused", instance="steady"}', value: 1 }

  - name: memory that stays nearly full
    interval: 1m
    input_series:
      - { series: 'muster_memory_used_bytes{instance="full"}', values: 95x10 }
      - { series: 'muster_memory_budget_bytes{instance="full"}', values: 100x10 }
      - { series: 'muster_memory_used_bytes{instance="sorting"}', values: 85x5 99 85x4 }
      - { series: 'muster_memory_budget_bytes{instance="sorting"}', values: 100x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="MusterMemoryFull", instance="full"}', value: 1 }

  - name: pinned memory that stays nearly full
    interval: 1m
    input_series:
      - { series: 'muster_pinned_bytes{instance="full"}', values: 95x20 }
      - { series: 'muster_pinned_budget_bytes{instance="full"}', values: 100x20 }
      - { series: 'muster_pinned_bytes{instance="roomy"}', values: 85x20 }
      - { series: 'muster_pinned_budget_bytes{instance="roomy"}', values: 100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="MusterPinnedMemoryFull", instance="full"}', value: 1 }

  - name: a disk that is nearly full, but not the lack of one
    interval: 1m
    input_series:
      - { series: 'muster_disk_free_bytes{instance="full"}', values: 5x10 }
      - { series: 'muster_disk_size_bytes{instance="full"}', values: 100x10 }
      - { series: 'muster_disk_free_bytes{instance="roomy"}', values: 15x10 }
      - { series: 'muster_disk_size_bytes{instance="roomy"}', values: 100x10 }
      - { series: 'muster_disk_free_bytes{instance="none"}', values: 0x10 }
      - { series: 'muster_disk_size_bytes{instance="none"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="MusterDiskFull", instance="full"}', value: 1 }
