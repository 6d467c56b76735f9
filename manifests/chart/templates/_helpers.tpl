{{/* Names are fixed: two installations would fight over the same Nodes, and Helm refuses the second. */}}

{{/* The agent knows lastcall's own pods by these. Takes the component's name. */}}
{{- define "lastcall.labels" -}}
app.kubernetes.io/name: lastcall
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "lastcall.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository (toString ($image.tag | default .Chart.AppVersion)) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Empty unless the config turns fencing on. */}}
{{- define "lastcall.fences" -}}
{{- $config := .Values.config | default dict -}}
{{- if eq (dig "mode" "none" ($config.recovery | default dict) | toString) "fence" -}}
  {{- if not .Values.controller.enabled -}}
    {{- fail "config.recovery.mode: fence needs the controller; set controller.enabled=true" -}}
  {{- end -}}
true
{{- end -}}
{{- end }}

{{/* Refuses a map of phases that names one that does not exist, which no schema can see. Takes the path, the
settings that hold the map, and the names of the phases that it changes. */}}
{{- define "lastcall.checkPhases" -}}
{{- $path := index . 0 -}}
{{- $phases := (index . 1).phases -}}
{{- $names := index . 2 -}}
{{- if and $names (kindIs "map" $phases) -}}
  {{- $known := regexReplaceAll "[-_]" (join " " $names | lower) "" | splitList " " -}}
  {{- range $name, $_ := $phases -}}
    {{- if not (has (regexReplaceAll "[-_]" (lower $name) "") $known) -}}
      {{- fail (printf "%s.phases: there is no phase %q, only %s; a map changes phases by name, and new phases need a list" $path $name (join ", " $names)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "lastcall.checkConfig" -}}
{{- $names := list "normal" "high" "critical" -}}
{{- include "lastcall.checkPhases" (list "config" . $names) -}}
{{- $list := .shutdownGracePeriodByPodPriority | default .phases -}}
{{- if kindIs "slice" $list -}}
  {{- $names = list -}}
  {{- range $index, $phase := $list -}}
    {{- if or (hasKey $phase "priority") (hasKey $phase "shutdownGracePeriodSeconds") -}}
      {{- $names = append $names (printf "priority-%d" (int64 $phase.priority)) -}}
    {{- else -}}
      {{- $names = append $names ($phase.name | default (printf "phase-%d" (add1 $index))) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $seen := list -}}
{{- range $index, $group := .nodeGroups -}}
  {{- include "lastcall.checkPhases" (list (printf "config.nodeGroups[%d]" $index) $group $names) -}}
  {{- if and $group.name (has $group.name $seen) -}}
    {{- fail (printf "config.nodeGroups: two groups are named %s" $group.name) -}}
  {{- end -}}
  {{- $seen = append $seen $group.name -}}
{{- end -}}
{{- end }}

{{- define "lastcall.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- include "lastcall.checkConfig" $config -}}
{{- if not .Values.controller.enabled -}}
  {{- if eq (dig "mode" "none" ($config.loadBalancer | default dict) | lower) "adminstate" -}}
    {{- fail "config.loadBalancer.mode: adminState needs the controller; set controller.enabled=true" -}}
  {{- end -}}
  {{- $ack := $config.ack | default dict -}}
  {{- if not (hasKey $ack "required") -}}
    {{- $_ := set $config "ack" (set $ack "required" false) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* Where and how a pod runs. Takes the root and the component's values. */}}
{{- define "lastcall.placement" -}}
{{- $root := index . 0 -}}
{{- $values := index . 1 -}}
enableServiceLinks: false
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with index $values $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Variables and not flags, so that `kubectl exec ... lastcall doctor` sees the same settings. */}}
{{- define "lastcall.env" -}}
{{- $root := index . 0 -}}
{{- $values := index . 1 -}}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_NAMESPACE
  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
- name: LASTCALL_CONFIG
  value: /etc/lastcall/config.yaml
- name: LASTCALL_ON_BAD_CONFIG
  value: continue
- name: LASTCALL_LISTEN
  value: "0.0.0.0:{{ $values.port }}"
- name: LASTCALL_LOG_FORMAT
  value: {{ $root.Values.logFormat }}
{{- with $values.cloud }}
- name: LASTCALL_CLOUD
  value: {{ . }}
{{- end }}
{{- with $values.imdsUrl }}
- name: LASTCALL_IMDS_URL
  value: {{ quote . }}
{{- end }}
{{- with $values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What the controller and the uninstall hook share, since both talk to Azure. */}}
{{- define "lastcall.controllerContainer" -}}
{{- $values := .Values.controller -}}
{{ include "lastcall.image" . }}
env:
  {{- include "lastcall.env" (list . $values) | nindent 2 }}
{{- with $values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
securityContext:
  {{- toYaml $values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: config, mountPath: /etc/lastcall, readOnly: true}
  {{- with $values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "lastcall.controllerPod" -}}
{{- $values := .Values.controller -}}
{{ include "lastcall.placement" (list . $values) }}
{{- if $values.hostNetwork }}
hostNetwork: true
{{- end }}
volumes:
  - name: config
    configMap: {name: lastcall}
  {{- with $values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the root and the component's name. */}}
{{- define "lastcall.controllerPodLabels" -}}
{{- $values := (index . 0).Values.controller -}}
{{ include "lastcall.labels" (index . 1) }}
{{- if $values.workloadIdentity.clientId }}
azure.workload.identity/use: "true"
{{- end }}
{{- with $values.podLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}
