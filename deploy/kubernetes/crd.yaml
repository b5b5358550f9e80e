apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: envoyconfigs.xdspilot.dev
spec:
  group: xdspilot.dev
  scope: Namespaced
  names:
    kind: EnvoyConfig
    listKind: EnvoyConfigList
    plural: envoyconfigs
    singular: envoyconfig
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
        - {name: Holding, type: integer, jsonPath: .status.proxies.holding}
        - {name: Pending, type: integer, jsonPath: .status.proxies.pending}
        - {name: Refusing, type: integer, jsonPath: .status.proxies.refusing}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Problems, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Accepted")].message'}
      schema:
        openAPIV3Schema:
          description: Envoy resources, and the proxies that get them.
          type: object
          required: [spec]
          properties:
            spec:
              # The server checks the spec. Were unknown fields pruned here, a
              # misspelt match would send the resources to every proxy.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                match:
                  description: >-
                    The proxies that get the resources, by id, cluster, identity, locality,
                    metadata and version. All keys must hold; in a list, any value; * is a glob.
                    To select every proxy, leave match out.
                  x-kubernetes-preserve-unknown-fields: true
                  # kubectl drops a key that has no value, and an empty match would select every
                  # proxy. Without nullable, the API server would drop such keys too.
                  minProperties: 1
                  nullable: true
                  properties:
                    locality: {x-kubernetes-preserve-unknown-fields: true, minProperties: 1, nullable: true}
                    version:
                      description: Envoy releases, in quotes, such as "1.36" or ">=1.35 <1.38".
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    metadata: {x-kubernetes-preserve-unknown-fields: true, minProperties: 1, nullable: true}
                priority:
                  description: Of two resources with one type and name, the higher priority wins.
                  type: integer
                resources:
                  description: Envoy resources, each with its "@type".
                  x-kubernetes-preserve-unknown-fields: true
                patches:
                  description: >-
                    Changes to resources that something else defines, each with type, name, and
                    merge (RFC 7386) or operations (RFC 6902).
                  x-kubernetes-preserve-unknown-fields: true
                static_resources:
                  description: Listeners, clusters and secrets, as in an Envoy bootstrap.
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                conditions:
                  description: Accepted says that the spec is served, and Synced that every proxy holds it.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                proxies:
                  description: The connected proxies that the resources are for, over all replicas.
                  type: object
                  properties:
                    holding: {type: integer}
                    pending: {type: integer}
                    refusing: {type: integer}
                replicas:
                  description: What each live replica reports.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      generation:
                        description: The generation that the replica serves, or 0 for none.
                        type: integer
                        format: int64
                      holding: {type: integer}
                      pending: {type: integer}
                      refusing: {type: integer}
                      refusal:
                        description: The reason that one of the refusing proxies gave.
                        type: string
                      reason:
                        description: What else keeps the object from being Synced on this replica.
                        type: string
                      message: {type: string}
                lastAccepted:
                  description: What is served while the spec is not accepted.
                  type: object
                  properties:
                    generation: {type: integer, format: int64}
                    spec:
                      description: The spec, as JSON.
                      type: string
