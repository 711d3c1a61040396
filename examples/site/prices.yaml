# A service with state. Its pod is always prices-0, and finds its volume again on the node where it first ran.
apiVersion: v1
kind: Service
metadata:
  name: prices
spec:
  clusterIP: None
  selector: {app: prices}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: prices
spec:
  serviceName: prices
  selector:
    matchLabels: {app: prices}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Mi}
  template:
    metadata:
      labels: {app: prices}
    spec:
      terminationGracePeriodSeconds: 2
      initContainers:
        - name: seed
          image: busybox:1.37
          command: [sh, -c, '[ -e /data/index.html ] || echo "bread 2.40" > /data/index.html']
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: main
          image: busybox:1.37
          command: [httpd, -f, -p, "8000", -h, /data]
          readinessProbe:
            httpGet: {port: 8000}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
