version: "2"

run:
  timeout: 30m
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gochecknoinits
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      # Imports point down: cmd, tests and examples > pilot > publish > discovery > krt and pushqueue.
      rules:
        standard-library-only:
          list-mode: strict
          files: ["**/krt/**", "**/pushqueue/**", "!$test"]
          allow: [$gostd]
        discovery:
          list-mode: strict
          files: ["**/discovery/**", "!$test"]
          allow:
            - $gostd
            - github.com/cncf/xds/go
            - github.com/envoyproxy/go-control-plane/envoy
            - github.com/xdspilot/xdspilot/discovery
            - github.com/xdspilot/xdspilot/internal/match
            - github.com/xdspilot/xdspilot/pushqueue
            - golang.org/x/sync
            - golang.org/x/time
            - google.golang.org/genproto/googleapis/rpc
            - google.golang.org/grpc
            - google.golang.org/protobuf
        publish:
          list-mode: strict
          files: ["**/publish/**", "!$test"]
          allow: [$gostd, github.com/xdspilot/xdspilot/discovery, github.com/xdspilot/xdspilot/krt]
        product:
          list-mode: lax
          files: ["**/pilot/**", "!**/cmd/**", "!**/tests/**", "!**/examples/**", "!**/sourcetest/**", "!**/storetest/**", "!$test"]
          deny:
            - pkg: github.com/xdspilot/xdspilot/tests
              desc: the product does not depend on its tests
            - pkg: github.com/xdspilot/xdspilot/examples
              desc: the product does not depend on its examples
            - pkg: github.com/envoyproxy/go-control-plane/pkg
              desc: go-control-plane is used for its protos only
        # Each rule below denies all of pilot, but for the packages that it allows. A $ leaves out subpackages.
        leaves:
          list-mode: lax
          files: ["**/pilot/internal/api/**", "**/pilot/internal/wake/**", "**/pilot/internal/consulagent/**", "**/pilot/internal/source/keypair/**", "!$test"]
          deny: &up
            - pkg: github.com/xdspilot/xdspilot/pilot
              desc: imports point down; see docs/architecture.md
        auth-and-state:
          list-mode: lax
          files: ["**/pilot/internal/auth/**", "**/pilot/internal/state/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        config:
          list-mode: lax
          files: ["**/pilot/internal/config/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/config
        check:
          list-mode: lax
          files: ["**/pilot/internal/check/**", "**/pilot/internal/envoycheck/**", "**/pilot/internal/importer/**", "**/pilot/internal/source/generate/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/config
        revision:
          list-mode: lax
          files: ["**/pilot/internal/revision/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/check
            - github.com/xdspilot/xdspilot/pilot/internal/config
        source-contract:
          list-mode: lax
          files: ["**/pilot/internal/source/*.go", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/revision
            - github.com/xdspilot/xdspilot/pilot/internal/state
        store-contract:
          list-mode: lax
          files: ["**/pilot/internal/store/*.go", "!$test"]
          deny: *up
        gate:
          list-mode: lax
          files: ["**/pilot/internal/gate/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/check
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/revision
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/state
        wave:
          list-mode: lax
          files: ["**/pilot/internal/rollout/wave/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/config
        rollout:
          list-mode: lax
          files: ["**/pilot/internal/rollout/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/api
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/revision
            - github.com/xdspilot/xdspilot/pilot/internal/rollout
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        fleet:
          list-mode: lax
          files: ["**/pilot/internal/fleet/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/api
            - github.com/xdspilot/xdspilot/pilot/internal/gate
            - github.com/xdspilot/xdspilot/pilot/internal/revision
            - github.com/xdspilot/xdspilot/pilot/internal/rollout
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/store$
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        files:
          list-mode: lax
          files: ["**/pilot/internal/source/files/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/source$
        kube:
          list-mode: lax
          files: ["**/pilot/internal/source/kube/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/check
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/source/keypair
            - github.com/xdspilot/xdspilot/pilot/internal/source/kube
            - github.com/xdspilot/xdspilot/pilot/internal/state
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        gateway:
          list-mode: lax
          files: ["**/pilot/internal/source/gateway/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/api
            - github.com/xdspilot/xdspilot/pilot/internal/check
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/source/gateway
            - github.com/xdspilot/xdspilot/pilot/internal/source/keypair
            - github.com/xdspilot/xdspilot/pilot/internal/source/kube/client
            - github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease
            - github.com/xdspilot/xdspilot/pilot/internal/state
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        lookup:
          list-mode: lax
          files: ["**/pilot/internal/source/lookup/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/state
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        resolvers:
          list-mode: lax
          files: ["**/pilot/internal/source/consul/**", "**/pilot/internal/source/dns/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/consulagent
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/source/generate
            - github.com/xdspilot/xdspilot/pilot/internal/source/lookup
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        certs:
          list-mode: lax
          files: ["**/pilot/internal/source/certs/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/source/keypair
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        stores:
          list-mode: lax
          files: ["**/pilot/internal/store/*/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/consulagent
            - github.com/xdspilot/xdspilot/pilot/internal/store$
        routing:
          list-mode: lax
          files: ["**/pilot/internal/routing/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/api
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/revision
        admin:
          list-mode: lax
          files: ["**/pilot/internal/admin/**", "!$test"]
          deny: *up
          allow:
            - github.com/xdspilot/xdspilot/pilot/internal/admin
            - github.com/xdspilot/xdspilot/pilot/internal/api
            - github.com/xdspilot/xdspilot/pilot/internal/auth
            - github.com/xdspilot/xdspilot/pilot/internal/check
            - github.com/xdspilot/xdspilot/pilot/internal/config
            - github.com/xdspilot/xdspilot/pilot/internal/fleet
            - github.com/xdspilot/xdspilot/pilot/internal/gate
            - github.com/xdspilot/xdspilot/pilot/internal/revision
            - github.com/xdspilot/xdspilot/pilot/internal/rollout
            - github.com/xdspilot/xdspilot/pilot/internal/routing
            - github.com/xdspilot/xdspilot/pilot/internal/source$
            - github.com/xdspilot/xdspilot/pilot/internal/state
            - github.com/xdspilot/xdspilot/pilot/internal/store$
            - github.com/xdspilot/xdspilot/pilot/internal/wake
        server:
          list-mode: lax
          files: ["**/pilot/internal/server/**", "!$test"]
          deny: *up
          allow: [github.com/xdspilot/xdspilot/pilot/internal]
    errcheck:
      exclude-functions:
        - (net/http.ResponseWriter).Write
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableChecksOnMethods, disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
