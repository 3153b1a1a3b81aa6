# Ships each node's container logs to a collector. Set the image and the collector's name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flume-wal
data:
  flume.conf: |
    a1.sources = pods
    a1.channels = c1
    a1.sinks = k1

    a1.sources.pods.type = TAILDIR
    a1.sources.pods.channels = c1
    a1.sources.pods.filegroups = all
    # NAMESPACE_POD_UID/CONTAINER/RESTART.log, of any pod but our own.
    a1.sources.pods.filegroups.all = /var/log/pods/(?![^_]+_flume-wal-[a-z0-9]{5}_)[^_]+_.+/[^/]+/[0-9]+[.]log
    a1.sources.pods.containerFormat = auto
    a1.sources.pods.fileHeader = true
    a1.sources.pods.interceptors = node
    a1.sources.pods.interceptors.node.type = static
    a1.sources.pods.interceptors.node.key = host
    a1.sources.pods.interceptors.node.value = ${env:NODE_NAME}

    a1.channels.c1.type = file

    a1.sinks.k1.type = avro
    a1.sinks.k1.channel = c1
    a1.sinks.k1.hostname = ${env:COLLECTOR}
    a1.sinks.k1.port = 4141
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flume-wal
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: flume-wal
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flume-wal
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 15
      tolerations:
        - operator: Exists
      containers:
        - name: flume-wal
          image: flume-wal:0.1.0
          args:
            - agent
            - --conf-file=/etc/flume-wal/flume.conf
            - --data-dir=/var/lib/flume-wal
            - -Dflume.monitoring.type=prometheus
            - -Dflume.monitoring.bind=0.0.0.0
            - -Dflume.monitoring.port=34545
          env:
            # One collector, not a Service that spreads connections: it alone knows what it has had.
            - name: COLLECTOR
              value: collector-0.collector
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: monitoring
              containerPort: 34545
          startupProbe:
            httpGet: {path: /health/live, port: monitoring}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /health/live, port: monitoring}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            # The logs and a new host path belong to root. As their owner it needs no capability.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: configuration, mountPath: /etc/flume-wal, readOnly: true}
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            - {name: store, mountPath: /var/lib/flume-wal}
      volumes:
        - name: configuration
          configMap: {name: flume-wal}
        - name: logs
          hostPath: {path: /var/log/pods, type: Directory}
        # On the node, so that positions and the backlog outlive the pod.
        - name: store
          hostPath: {path: /var/lib/flume-wal, type: DirectoryOrCreate}
