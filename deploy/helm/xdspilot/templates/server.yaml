# A StatefulSet, so that each replica finds its state directory again: with it,
# a replica that restarts serves proxies even while the API server is down.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: xdspilot-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: xdspilot}
  template:
    metadata:
      {{- /* The chart's version is left out, so that an upgrade replaces Pods only if they differ. */}}
      labels: {{ merge (dict "app.kubernetes.io/name" "xdspilot") (default (dict) .Values.podLabels) | toJson }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "15014" }}
      annotations: {{ merge (dict) (default (dict) .Values.podAnnotations) (ternary (dict) $scrape .Values.monitoring.serviceMonitor.enabled) | toJson }}
    spec:
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      serviceAccountName: xdspilot
      enableServiceLinks: false # a Service named pilot would set PILOT_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: xdspilot}
      containers:
        - name: pilot
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            {{- include "xdspilot.args" . | nindent 12 }}
          ports:
            - {name: xds, containerPort: 15010}
            - {name: http, containerPort: 15014}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Proxies that are sent away must not find this Pod in the Service again.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/xdspilot}
            - {name: tls, mountPath: /etc/xdspilot/tls, readOnly: true}
            - {name: ca, mountPath: /etc/xdspilot/ca, readOnly: true}
      volumes:
        - name: ca
          {{- if eq .Values.tls.source "cert-manager" }}
          secret: {secretName: xdspilot-tls, items: [{key: ca.crt, path: ca.crt}]}
          {{- else }}
          configMap: {name: xdspilot-ca}
          {{- end }}
        - name: tls
          secret: {secretName: xdspilot-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
---
# What proxies connect to.
apiVersion: v1
kind: Service
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  selector: {app.kubernetes.io/name: xdspilot}
  ports:
    - {name: xds, port: 15010, targetPort: xds}
    - {name: http, port: 15014, targetPort: http}
---
# Resolves to every replica, ready or not, for commands that must reach them all.
apiVersion: v1
kind: Service
metadata:
  name: xdspilot-replicas
  {{- include "xdspilot.metadata" . | nindent 2 }}
    app.kubernetes.io/component: replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: xdspilot}
  ports:
    - {name: http, port: 15014, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: xdspilot}
