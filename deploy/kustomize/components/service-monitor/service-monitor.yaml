apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: plumb, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: plumb}
  endpoints:
    - {port: metrics, path: /metrics}
    # honorLabels keeps each VPA's namespace and container in place of Plumb's own.
    - {port: metrics, path: /metrics/vpa, honorLabels: true}
