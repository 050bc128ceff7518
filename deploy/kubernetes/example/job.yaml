apiVersion: batch/v1
kind: Job
metadata:
  name: digits
spec:
  completionMode: Indexed
  completions: 4 # as MUSTER_WORLD_SIZE
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7117
        runAsGroup: 7117
        fsGroup: 7117
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rank
          image: muster
          command: [/opt/digits/digits, /opt/digits/digits.csv]
          env:
            - {name: MUSTER_ADDRESS, value: "muster:7117"}
            - {name: MUSTER_TOKEN_FILE, value: /etc/muster/token}
            - {name: MUSTER_WORLD_SIZE, value: "4"}
            - name: MUSTER_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # Pods start and restart apart. With the launch named, a new one replaces only its
            # own rank's rows.
            - name: MUSTER_LAUNCH
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: digits-token, defaultMode: 0440}
