apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  serviceName: muster
  replicas: 1 # aggregators share nothing, so a second would split a job's rows
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7118"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300 # the stop syncs the journal
      securityContext:
        runAsNonRoot: true
        runAsUser: 7117
        runAsGroup: 7117
        fsGroup: 7117
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: muster
          args:
            - serve
            - --listen=0.0.0.0:7117
            - --http=0.0.0.0:7118
            - --data-dir=/var/lib/muster/data
            - --lease=2m # long enough for a new pod to start, and for its name to be seen
            - --threads=$(CORES)
            - --log-format=json
          env:
            - name: CORES
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: workers, containerPort: 7117}
            - {name: http, containerPort: 7118}
          # /healthz answers during a recovery, so a long one needs no startup probe.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi} # the aggregator's budget is half of it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/muster}
            - {name: secret, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: muster, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
