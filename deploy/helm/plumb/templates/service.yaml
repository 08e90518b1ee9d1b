apiVersion: v1
kind: Service
metadata:
  {{- include "plumb.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "plumb.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8942, targetPort: metrics}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "plumb.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.serviceMonitor.labels }}
    {{ $name }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "plumb.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics}
    # honorLabels keeps each VPA's namespace and container in place of Plumb's own.
    - {port: metrics, path: /metrics/vpa, honorLabels: true}
{{- end }}
