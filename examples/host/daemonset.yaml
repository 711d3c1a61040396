# One process on every node. Pods outlive coracle, so this one ends after an hour unless coracle is there to restart it.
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
      runtimeClassName: host # a program of this machine: no image, no root
      containers:
        - name: main
          image: host
          command:
            - /bin/sh
            - -c
            - for minute in $(seq 60); do echo "load $(cut -d' ' -f1 /proc/loadavg)"; sleep 60; done
