# Scrapes an aggregator that was started with `--http HOST:7118`. /metrics needs no token.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: muster # MusterDown looks for this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:7118"]
