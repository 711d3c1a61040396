# A front end at port 8080 of every node. It goes on showing its last copy of the prices while their service is away.
apiVersion: v1
kind: Service
metadata:
  name: front
spec:
  type: LoadBalancer
  selector: {app: front}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: front
spec:
  replicas: 2
  selector:
    matchLabels: {app: front}
  template:
    metadata:
      labels: {app: front}
    spec:
      terminationGracePeriodSeconds: 2
      volumes:
        - name: pages
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
      containers:
        - name: main
          image: busybox:1.37
          command: [httpd, -f, -p, "8000", -h, /pages]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 2
          volumeMounts:
            - {name: pages, mountPath: /pages}
        - name: refresh
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              while :; do
                prices=$(wget -qO- http://prices-0.prices:8000/) && echo "Today: $prices" > /pages/index.html
                sleep 2
              done
          volumeMounts:
            - {name: pages, mountPath: /pages}
