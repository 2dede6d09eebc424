apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: roost
spec:
  replicas: 1  # a second would be another fleet, with a home of its own
  serviceName: roost
  podManagementPolicy: Parallel  # so that a change can replace a pod that never became ready
  selector:
    matchLabels: {app.kubernetes.io/name: roost}
  template:
    metadata:
      labels: {app.kubernetes.io/name: roost}
    spec:
      serviceAccountName: roost
      enableServiceLinks: false  # a Service called roost would set ROOST_* variables
      shareProcessNamespace: true  # the pause container then reaps orphans
      securityContext:
        runAsNonRoot: true
        runAsUser: 60999
        runAsGroup: 60999
        fsGroup: 60999
        fsGroupChangePolicy: OnRootMismatch  # or each start would open the home to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: supervisor
          image: roost
          command:
            - /bin/sh
            - -ec
            - |
              mkdir -p -m 700 "$ROOST_HOME"
              ln -sf /etc/roost/config.toml "$ROOST_HOME/config.toml"
              exec roost serve
          workingDir: /var/lib/roost
          env:
            - {name: HOME, value: /var/lib/roost}
            - {name: ROOST_HOME, value: /var/lib/roost/home}
            - {name: PATH, value: "/opt/roost/bin:/usr/local/bin:/usr/bin:/bin"}
          envFrom:
            - secretRef: {name: roost-keys, optional: true}
          startupProbe:
            exec: &status {command: [roost, status]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150  # migrations and recovery come first
          readinessProbe: {exec: *status, periodSeconds: 15, timeoutSeconds: 10}
          livenessProbe: {exec: *status, periodSeconds: 60, timeoutSeconds: 20}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/roost}
            - {name: config, mountPath: /etc/roost}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: roost}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]  # SQLite needs a block device, not NFS
        resources:
          requests: {storage: 10Gi}
