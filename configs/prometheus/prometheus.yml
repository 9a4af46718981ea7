global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - trafficd.rules.yml

scrape_configs:
  - job_name: trafficd
    static_configs:
      - targets: ["127.0.0.1:10987"]  # one for each sensor
