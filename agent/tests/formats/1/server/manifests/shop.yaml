
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prices.formats.test}
spec:
  group: formats.test
  scope: Namespaced
  names: {plural: prices, kind: Price}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {cents: {type: integer}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: from-file, namespace: default}, data: {key: value}}
