# Fails on its first try. coracle waits 10 s, as Kubernetes does, and the second try succeeds.
apiVersion: batch/v1
kind: Job
metadata:
  name: upload
spec:
  backoffLimit: 3
  template:
    spec:
      runtimeClassName: host # a program of this machine: no image, no root
      restartPolicy: Never
      containers:
        - name: main
          image: host
          env:
            - name: JOB
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          command:
            - /bin/sh
            - -c
            - |
              if mkdir "/tmp/coracle-example-$JOB" 2>/dev/null; then
                echo "the link is down"
                exit 1
              fi
              rmdir "/tmp/coracle-example-$JOB"
              echo "uploaded"
