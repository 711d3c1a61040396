# Valid objects that between them use most fields. Tests find one by its name and spoil it.
apiVersion: v1
kind: Pod
metadata: {name: plain}
spec:
  containers: [{name: app, image: "app:1"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: containers
  labels: {app: web}
  annotations: {note: text, controller.kubernetes.io/pod-deletion-cost: "5"}
  finalizers: [example.com/hold]
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: owner, uid: u1, controller: true}]
spec:
  restartPolicy: OnFailure
  terminationGracePeriodSeconds: 20
  activeDeadlineSeconds: 100
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  volumes: [{name: data, emptyDir: {sizeLimit: 1Gi}}, {name: disk, persistentVolumeClaim: {claimName: disk}}]
  initContainers:
    - {name: init, image: init, command: [run], resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]}
    - {name: side, image: "side:latest", restartPolicy: Always, startupProbe: {grpc: {port: 90}}}
  containers:
    - name: app
      image: "app:1"
      imagePullPolicy: Never
      terminationMessagePolicy: File
      ports: [{name: web, containerPort: 80, hostPort: 8080, protocol: TCP}, {name: dns, containerPort: 53, hostPort: 53}]
      env:
        - {name: A, value: a}
        - {name: B, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['app']"}}}
        - {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
        - {name: D, valueFrom: {configMapKeyRef: {name: config, key: d}}}
        - {name: E, valueFrom: {secretKeyRef: {name: secret, key: e}}}
      envFrom: [{prefix: X_, configMapRef: {name: config}}, {secretRef: {name: secret}}]
      resources:
        limits: {cpu: "1", memory: 1Gi, example.com/gpu: "1", hugepages-2Mi: 4Mi}
        requests: {cpu: 500m, example.com/gpu: "1"}
        claims: [{name: gpu, request: one}]
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      volumeMounts:
        - {name: data, mountPath: /data, subPath: a, mountPropagation: None, readOnly: true, recursiveReadOnly: Enabled}
        - {name: data, mountPath: /more, subPathExpr: $(A)}
      volumeDevices: [{name: disk, devicePath: /dev/disk}]
      livenessProbe:
        httpGet: {port: web, path: /live, scheme: HTTP, httpHeaders: [{name: X-A, value: a}]}
        initialDelaySeconds: 1
        successThreshold: 1
        terminationGracePeriodSeconds: 5
      readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 2}
      lifecycle: {postStart: {exec: {command: [hello]}}, preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: security
  annotations:
    seccomp.security.alpha.kubernetes.io/pod: runtime/default
    container.apparmor.security.beta.kubernetes.io/app: localhost/strict
spec:
  os: {name: linux}
  hostNetwork: true
  hostPID: true
  hostUsers: true
  securityContext:
    runAsUser: 1
    runAsGroup: 1
    fsGroup: 1
    supplementalGroups: [2]
    supplementalGroupsPolicy: Merge
    fsGroupChangePolicy: Always
    seLinuxChangePolicy: Recursive
    sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]
    seccompProfile: {type: RuntimeDefault}
    appArmorProfile: {type: Unconfined}
  containers:
    - name: app
      image: "app:1"
      ports: [{containerPort: 80, hostPort: 80}]
      securityContext:
        runAsUser: 1
        privileged: false
        allowPrivilegeEscalation: false
        procMount: Default
        capabilities: {add: [NET_ADMIN]}
        seccompProfile: {type: Localhost, localhostProfile: app.json}
        appArmorProfile: {type: Localhost, localhostProfile: strict}
---
apiVersion: v1
kind: Pod
metadata: {name: placement, labels: {app: web, tier: front}}
spec:
  containers: [{name: app, image: "app:1", resources: {limits: {cpu: 500m, memory: 1Gi}}}]
  resources: {limits: {cpu: "1", memory: 2Gi}, requests: {cpu: 500m}}
  hostname: host
  subdomain: sub
  hostAliases: [{ip: 10.0.0.1, hostnames: [a.example]}]
  dnsPolicy: None
  dnsConfig: {nameservers: [10.0.0.2], searches: [_a.example.], options: [{name: ndots, value: "1"}]}
  nodeSelector: {disk: ssd}
  readinessGates: [{conditionType: example.com/ready}]
  schedulingGates: [{name: example.com/gate}]
  tolerations:
    - {key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 5}
    - {operator: Exists}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      minDomains: 2
      nodeAffinityPolicy: Honor
      nodeTaintsPolicy: Ignore
      matchLabelKeys: [tier]
      labelSelector: {matchLabels: {app: web}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [a]}, {key: cores, operator: Gt, values: ["2"]}]
            matchFields: [{key: metadata.name, operator: In, values: [one]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: fast, operator: In, values: [very]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: zone
          namespaces: [other]
          namespaceSelector: {matchLabels: {team: a}}
          labelSelector: {matchExpressions: [{key: role, operator: Exists}]}
          matchLabelKeys: [app]
          mismatchLabelKeys: [tier]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 100, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: web}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: volumes}
spec:
  serviceAccountName: default
  containers: [{name: app, image: "app:1", volumeMounts: [{name: host, mountPath: /host}]}]
  volumes:
    - {name: host, hostPath: {path: /srv, type: Directory}}
    - {name: secret, secret: {secretName: s, defaultMode: 256, items: [{key: a, path: a, mode: 256}]}}
    - {name: config, configMap: {name: c, items: [{key: a, path: a}]}}
    - name: downward
      downwardAPI:
        items:
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: cpu, resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}}
    - name: projected
      projected:
        sources:
          - secret: {name: s, items: [{key: a, path: a}]}
          - configMap: {name: c, items: [{key: b, path: b}]}
          - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
          - serviceAccountToken: {path: token, expirationSeconds: 600}
    - name: ephemeral
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {a: b}}
          spec:
            accessModes: [ReadWriteOnce]
            storageClassName: fast
            volumeMode: Block
            resources: {requests: {storage: 1Gi}}
            dataSource: {kind: PersistentVolumeClaim, name: source}
    - {name: csi, csi: {driver: csi.example.com, nodePublishSecretRef: {name: s}}}
    - {name: nfs, nfs: {server: files, path: /export}}
---
apiVersion: v1
kind: Pod
metadata: {name: plugins}
spec:
  containers: [{name: app, image: "app:1"}]
  volumes:
    - {name: git, gitRepo: {repository: repo, directory: here}}
    - {name: gce, gcePersistentDisk: {pdName: d, partition: 1}}
    - {name: aws, awsElasticBlockStore: {volumeID: d}}
    - name: iscsi
      iscsi: {targetPortal: p, iqn: "iqn.2001-04.com.example:d", lun: 1, chapAuthSession: true, secretRef: {name: s}}
    - {name: gluster, glusterfs: {endpoints: e, path: p}}
    - {name: flocker, flocker: {datasetName: d}}
    - {name: rbd, rbd: {monitors: [m], image: i}}
    - {name: cinder, cinder: {volumeID: d, secretRef: {name: s}}}
    - {name: ceph, cephfs: {monitors: [m]}}
    - {name: quobyte, quobyte: {registry: "r:1", volume: v}}
    - {name: fc, fc: {targetWWNs: [w], lun: 1}}
    - {name: flex, flexVolume: {driver: d, options: {a: b}}}
    - {name: file, azureFile: {secretName: s, shareName: s}}
    - {name: vsphere, vsphereVolume: {volumePath: p}}
    - {name: photon, photonPersistentDisk: {pdID: d}}
    - {name: portworx, portworxVolume: {volumeID: d}}
    - {name: azure, azureDisk: {diskName: d, diskURI: "https://disks.example/d", kind: Shared, cachingMode: None}}
    - {name: storageos, storageos: {volumeName: v, volumeNamespace: ns}}
    - {name: scale, scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  activeDeadlineSeconds: 10
  backoffLimit: 1
  ttlSecondsAfterFinished: 10
  template:
    metadata: {labels: {app: job}, annotations: {note: text}}
    spec:
      restartPolicy: Never
      hostNetwork: true
      containers: [{name: app, image: "app:1", ports: [{containerPort: 80, hostPort: 80}], resources: {limits: {cpu: "1"}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 2
  suspend: true
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  managedBy: example.com/queue
  podReplacementPolicy: Failed
  manualSelector: true
  selector: {matchLabels: {app: indexed}}
  successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
  podFailurePolicy:
    rules:
      - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata: {labels: {app: indexed}}
    spec: {restartPolicy: Never, nodeSelector: {disk: ssd}, containers: [{name: app, image: "app:1"}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
  minReadySeconds: 1
  revisionHistoryLimit: 2
  selector: {matchLabels: {app: daemon}, matchExpressions: [{key: app, operator: In, values: [daemon]}]}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}}
  template:
    metadata: {labels: {app: daemon}}
    spec: {restartPolicy: Always, nodeSelector: {disk: ssd}, containers: [{name: app, image: "app:1"}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: space}
spec: {finalizers: [example.com/hold]}
---
apiVersion: v1
kind: Node
metadata: {name: node, labels: {node-role.kubernetes.io/edge: ""}}
spec:
  podCIDRs: [10.42.0.0/24, "fd00::/64"]
  providerID: one
  taints: [{key: a, value: b, effect: NoSchedule}]
status:
  capacity: {cpu: "2", pods: "10"}
  addresses: [{type: InternalIP, address: 10.0.0.1}]
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2025-01-01T00:00:00Z"}]
---
apiVersion: v1
kind: Event
metadata: {name: event}
involvedObject: {kind: Pod, name: plain, namespace: ns}
type: Normal
reason: Started
message: started
source: {component: kubelet, host: node}
firstTimestamp: "2025-01-01T00:00:00Z"
---
apiVersion: v1
kind: Event
metadata: {name: newer-event}
involvedObject: {kind: Pod, name: plain, namespace: ns}
eventTime: "2025-01-01T00:00:00.000000Z"
reportingComponent: example.com/agent
reportingInstance: one
action: Start
reason: Started
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: account}
secrets: [{name: token, namespace: other}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
immutable: true
data: {a: text}
binaryData: {b: AAE=}
---
apiVersion: v1
kind: Secret
metadata: {name: secret}
type: kubernetes.io/dockerconfigjson
immutable: true
data: {.dockerconfigjson: e30=}
stringData: {a: text}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: lease}
spec: {holderIdentity: node, leaseDurationSeconds: 40, leaseTransitions: 1}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: runtime}
handler: host
overhead: {podFixed: {cpu: 10m}}
scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata:
  name: revision
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: daemon, uid: u1, controller: true}]
revision: 1
data: {spec: {}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: priority}
value: 10
preemptionPolicy: Never
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budget}
spec: {minAvailable: 50%, selector: {matchLabels: {app: web}}, unhealthyPodEvictionPolicy: AlwaysAllow}
