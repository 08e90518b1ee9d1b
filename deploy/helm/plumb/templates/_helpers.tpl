{{- define "plumb.selector" -}}
app.kubernetes.io/name: plumb
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "plumb.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "plumb.selector" . | nindent 2 }}
{{- end }}

{{/* The default recommender shares upstream's Lease, so that the two never both write. */}}
{{- define "plumb.lease" -}}
{{- if eq .Values.recommenderName "default" }}vpa-recommender-lease{{ else }}plumb-{{ .Values.recommenderName | sha256sum | trunc 10 }}{{ end }}
{{- end }}

{{- define "plumb.leaseNamespace" -}}
{{- if eq .Values.recommenderName "default" }}kube-system{{ else }}{{ .Release.Namespace }}{{ end }}
{{- end }}
