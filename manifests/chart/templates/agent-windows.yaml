{{- $windows := .Values.windows | default dict }}
{{- if $windows.enabled }}
{{- $values := deepCopy .Values.agent }}
{{- $_ := set $values "nodeSelector" ($windows.nodeSelector | default (dict "kubernetes.io/os" "windows")) }}
{{- $own := $windows.image | default dict }}
{{- $tag := $own.tag | default (printf "%s-windows" (toString (.Values.image.tag | default .Chart.AppVersion))) }}
{{- $image := printf "%s:%s" ($own.repository | default .Values.image.repository) (toString $tag) }}
{{- if $own.digest }}
{{- $image = printf "%s@%s" ($own.repository | default .Values.image.repository) $own.digest }}
{{- end }}
{{- /* containerd 1.7 mounts a HostProcess container's image here. */}}
{{- $program := `C:\hpc\lastcall.exe` }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lastcall-agent-windows
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "lastcall.labels" "agent" | nindent 6 }}
      lastcall/os: windows
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ $values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "lastcall.labels" "agent" | nindent 8 }}
        lastcall/os: windows
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      os: {name: windows}
      # The admission policy confines this account, and so these agents too.
      serviceAccountName: lastcall-agent
      hostNetwork: true
      dnsPolicy: Default
      securityContext:
        windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}
      terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
      {{- include "lastcall.placement" (list . $values) | nindent 6 }}
      {{- if and $windows.holdShutdowns (not $values.dryRun) }}
      # Only a service hears of a shutdown, and a pod's own process cannot be one.
      initContainers:
        - name: install-service
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [{{ squote $program }}, service, install, --hold-only]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- end }}
      containers:
        - name: agent
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [{{ squote $program }}]
          args: [agent{{ if $values.dryRun }}, --dry-run{{ end }}{{ if $values.recheckCluster }}, --recheck-cluster{{ end }}]
          env:
            {{- include "lastcall.env" (list . $values) | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ $values.port }}}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 30
          resources:
            {{- toYaml ($windows.resources | default dict) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/lastcall, readOnly: true}
      volumes:
        - name: config
          configMap: {name: lastcall}
{{- end }}
