apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  # Headless, so that rows pass through no proxy. Workers look the name up again when they reconnect.
  clusterIP: None
  # They also retry by themselves, and a probe's delay would only use up their lease.
  publishNotReadyAddresses: true
  ports:
    - {name: workers, port: 7117, targetPort: workers}
    - {name: http, port: 7118, targetPort: http}
