# One container on every node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sensor
spec:
  selector:
    matchLabels: {app: sensor}
  template:
    metadata:
      labels: {app: sensor}
    spec:
      containers:
        - name: main
          image: busybox:1.37
          resources:
            requests: {cpu: 10m, memory: 8Mi}
            limits: {memory: 16Mi}
          command:
            - sh
            - -c
            - trap exit TERM; while true; do echo "load $(cut -d' ' -f1 /proc/loadavg)"; sleep 60 & wait; done
