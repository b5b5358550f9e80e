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
      # Imports point down: cmd, tests and examples > pilot > discovery > krt and pushqueue.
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
            - github.com/xdspilot/xdspilot/pushqueue
            - golang.org/x/sync
            - golang.org/x/time
            - google.golang.org/genproto/googleapis/rpc
            - google.golang.org/grpc
            - google.golang.org/protobuf
        product:
          list-mode: lax
          files: ["**/pilot/**", "!**/cmd/**", "!**/tests/**", "!**/examples/**", "!$test"]
          deny:
            - pkg: github.com/xdspilot/xdspilot/tests
              desc: the product does not depend on its tests
            - pkg: github.com/xdspilot/xdspilot/examples
              desc: the product does not depend on its examples
            - pkg: github.com/envoyproxy/go-control-plane/pkg
              desc: go-control-plane is used for its protos only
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
