# Fails on its first try. coracle waits 10 s, as Kubernetes does, and the second try succeeds.
apiVersion: batch/v1
kind: Job
metadata:
  name: upload
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      volumes:
        - name: tries
          hostPath: {path: /run/coracle-example, type: DirectoryOrCreate}
      containers:
        - name: main
          image: busybox:1.37
          volumeMounts:
            - {name: tries, mountPath: /tries}
          env:
            - name: JOB
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          command:
            - sh
            - -c
            - |
              if mkdir "/tries/$JOB" 2>/dev/null; then
                echo "the link is down"
                exit 1
              fi
              rmdir "/tries/$JOB"
              echo "uploaded"
