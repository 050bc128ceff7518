# Scrapes an aggregator that was started with `--http HOST:7118`. Make its token first:
#
#   (umask 077; muster token --metrics >muster-token)
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: muster # MusterDown looks for this name
    scrape_interval: 15s
    authorization: {credentials_file: muster-token} # without it, there are only the totals
    static_configs:
      - targets: ["127.0.0.1:7118"]
