apiVersion: 1
datasources:
  - name: Prometheus for trafficd  # provisioning overwrites any data source of the same name
    uid: trafficd-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
