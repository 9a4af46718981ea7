rule_files: [../configs/prometheus/trafficd.rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # Sensor "well" never has a fault. Sensor "ill" gets all of them after two hours.
      - {series: 'up{job="trafficd",instance="well"}', values: 1x180}
      - {series: 'up{job="trafficd",instance="ill"}', values: 1x120 0x60}
      - {series: 'trafficd_kernel_packets_total{instance="well",interface="a"}', values: 0+6000x180}
      - {series: 'trafficd_kernel_packets_total{instance="ill",interface="a"}', values: 0+6000x180}
      - {series: 'trafficd_kernel_packets_total{instance="ill",interface="b"}', values: 0+1x120 120x60}
      - {series: 'trafficd_kernel_drops_total{instance="well",interface="a"}', values: 0+1x180}
      - {series: 'trafficd_kernel_drops_total{instance="ill",interface="a"}', values: 0x120 0+60x60}
      - {series: 'trafficd_dropped_records_total{instance="ill",output="eve"}', values: 0x120 0+1x60}
      - {series: 'trafficd_flow_table_flows{instance="ill"}', values: 50x120 95x60}
      - {series: 'trafficd_flow_table_quiet_flows{instance="ill"}', values: 1x180}
      - {series: 'trafficd_flow_table_flows{instance="well"}', values: 100x180}
      - {series: 'trafficd_flow_table_quiet_flows{instance="well"}', values: 60x180}
      - {series: 'trafficd_flow_table_capacity{instance="well"}', values: 100x180}
      - {series: 'trafficd_flow_table_capacity{instance="ill"}', values: 100x180}
      - {series: 'trafficd_app_flows_total{instance="well",app_proto="tls"}', values: 0+100x180}
      - {series: 'trafficd_app_flows_total{instance="well",app_proto="unknown"}', values: 0+100x180}
      - {series: 'trafficd_app_flows_total{instance="ill",app_proto="tls"}', values: 0+100x180}
      - {series: 'trafficd_app_flows_total{instance="ill",app_proto="unknown"}', values: 0+10x120 1200+200x60}
      - {series: 'trafficd_alerts_total{instance="well",kind="beacon"}', values: 0+1x180}
      - {series: 'trafficd_alerts_total{instance="well",kind="service-changed"}', values: 0+1x180}
      - {series: 'trafficd_alerts_total{instance="ill",kind="smurf"}', values: 0x167 1x12}
      - {series: 'trafficd_last_reload_successful{instance="ill"}', values: 1x120 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 115m, exp_samples: []}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 170m
        exp_samples:
          - {labels: '{alertname="TrafficdSensorDown",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdSilentLink",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdPacketDrops",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdRecordDrops",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdFlowTableNearlyFull",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdUnknownRising",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdAttack",instance="ill"}', value: 1}
          - {labels: '{alertname="TrafficdReloadFailed",instance="ill"}', value: 1}
