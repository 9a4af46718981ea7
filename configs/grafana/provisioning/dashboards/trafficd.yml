apiVersion: 1
providers:
  - name: trafficd
    type: file
    options:
      path: /var/lib/grafana/dashboards/trafficd
