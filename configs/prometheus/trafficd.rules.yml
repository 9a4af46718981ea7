groups:
  - name: trafficd
    rules:
      - alert: TrafficdSensorDown
        expr: up{job="trafficd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: TrafficdSilentLink
        expr: rate(trafficd_kernel_packets_total[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} sees no packets on {{ $labels.interface }}"}
      - alert: TrafficdPacketDrops
        expr: rate(trafficd_kernel_drops_total[5m]) / rate(trafficd_kernel_packets_total[5m]) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} drops packets on {{ $labels.interface }}"}
      - alert: TrafficdRecordDrops
        expr: rate(trafficd_dropped_records_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot write its {{ $labels.output }} log"}
      - alert: TrafficdFlowTableNearlyFull
        expr: (trafficd_flow_table_flows - trafficd_flow_table_quiet_flows) / trafficd_flow_table_capacity > 0.9
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is about to evict flows"}
      - record: instance:trafficd_unknown:ratio_rate30m
        expr: >-
          sum without (app_proto) (rate(trafficd_app_flows_total{app_proto="unknown"}[30m]))
          / sum without (app_proto) (rate(trafficd_app_flows_total[30m]))
      - alert: TrafficdUnknownRising
        expr: instance:trafficd_unknown:ratio_rate30m > avg_over_time(instance:trafficd_unknown:ratio_rate30m[1d] offset 1h) + 0.2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} names far fewer flows than it did"}
      - alert: TrafficdAttack
        expr: increase(trafficd_alerts_total{kind!~"beacon|wrong-port|service-changed"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} raised {{ $labels.kind }}"}
      - alert: TrafficdReloadFailed
        expr: trafficd_last_reload_successful == 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its new settings, model or baseline"}
