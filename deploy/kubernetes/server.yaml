# A StatefulSet, so that each replica finds its state directory again: with it,
# a replica that restarts serves proxies even while the API server is down.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: xdspilot
spec:
  replicas: 2
  serviceName: xdspilot-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: xdspilot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: xdspilot}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "15014"
    spec:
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
          image: xdspilot
          args:
            - serve
            - --kube
            - --xds-addr=:15010
            - --http-addr=:15014
            - --state-dir=/var/lib/xdspilot/state
            - --tls-cert=/etc/xdspilot/tls/tls.crt
            - --tls-key=/etc/xdspilot/tls/tls.key
            - --token-audience=xdspilot
            # Add the service accounts of proxies in other namespaces.
            - --allow-proxy=system:serviceaccount:xdspilot:*
          # The manifests in ./gateway make this ConfigMap, and so turn the Gateway API on.
          env:
            - name: PILOT_GATEWAY
              valueFrom:
                configMapKeyRef: {name: xdspilot-gateway, key: enabled, optional: true}
            - name: PILOT_GATEWAY_CA
              valueFrom:
                configMapKeyRef: {name: xdspilot-gateway, key: ca, optional: true}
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
          resources:
            requests: {cpu: 100m, memory: 256Mi}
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
          configMap: {name: xdspilot-ca}
        - name: tls
          secret: {secretName: xdspilot-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
# What proxies connect to.
apiVersion: v1
kind: Service
metadata:
  name: xdspilot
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
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: xdspilot}
