apiVersion: v1
kind: ServiceAccount
metadata:
  name: edge
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edge}
    spec:
      serviceAccountName: edge
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: envoy
          image: envoyproxy/envoy:v1.40.0
          command: [envoy]
          args:
            - --config-path
            - /etc/envoy/bootstrap.yaml
            - --service-node
            - $(POD_NAME)
            - --disable-hot-restart
            # Or a field that is newer than this Envoy would be dropped without a word.
            - --reject-unknown-dynamic-fields
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 8080}
          # The listener answers once Envoy has its whole config.
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bootstrap, mountPath: /etc/envoy, readOnly: true}
            - {name: ca, mountPath: /etc/xdspilot/ca, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/xdspilot, readOnly: true}
      volumes:
        - name: bootstrap
          configMap: {name: edge-bootstrap}
        - name: ca
          configMap: {name: xdspilot-ca}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: xdspilot, path: token, expirationSeconds: 3600}
---
apiVersion: v1
kind: Service
metadata:
  name: edge
spec:
  selector: {app.kubernetes.io/name: edge}
  ports:
    - {name: http, port: 80, targetPort: http}
