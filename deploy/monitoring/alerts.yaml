# Prometheus alert rules for xdspilot. docs/monitoring.md says what to do about each.
#
# One scrape job can hold several installations and other programs. Rules that compare replicas
# therefore group by job, cluster, namespace and installation; a target need not have them all.
groups:
  - name: xdspilot
    rules:
      # A target is one of ours if it exported pilot_ready within the last day.
      - alert: PilotDown
        expr: up == 0 and max_over_time(pilot_ready[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: PilotNoReplicaReady
        expr: |
          max by (job, cluster, namespace, installation) (max_over_time(pilot_ready[1d]))
          unless on (job, cluster, namespace, installation) pilot_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} is ready, so new proxies get no config."

      - alert: PilotNotReady
        expr: pilot_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but serves nothing."

      - alert: PilotConfigHeld
        expr: sum without (reason) (pilot_config_held) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds back the edits of {{ $value }} documents."

      - alert: PilotViewNotServed
        expr: pilot_config_problems{severity="error"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has accepted config that some proxies do not get in full."

      - alert: PilotSourceStale
        expr: pilot_sources{state="stale"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a source, and serves its last state."

      - alert: PilotRemoteClusterLost
        expr: pilot_remote_clusters{state="timeout"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} remote clusters."

      - alert: PilotReplicasDisagree
        expr: |
          max by (job, cluster, namespace, installation) (pilot_config_revision)
          != min by (job, cluster, namespace, installation) (pilot_config_revision)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The replicas of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} hold different revisions."

      - alert: PilotProxiesRefusing
        expr: pilot_proxies{state="refusing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} refuse their config."

      - alert: PilotProxiesStuck
        expr: pilot_proxies{state="stuck"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} do not acknowledge their config."

      - alert: PilotConvergenceSlow
        expr: histogram_quantile(0.99, rate(pilot_proxy_convergence_time_bucket[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Changes take over 10 s to reach the slowest 1% of proxies on {{ $labels.instance }}."

      - alert: PilotRolloutHalted
        expr: pilot_rollout_phase{phase="halted"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout on {{ $labels.instance }} has halted."

      - alert: PilotSourcesNotInService
        expr: pilot_rollout_phase{phase=~"paused|aborted|rolled-back|frozen"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been {{ $labels.phase }} for two hours."

      - alert: PilotStateNotSaved
        expr: increase(pilot_state_write_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory."

      - alert: PilotLimitExceeded
        expr: rate(pilot_limit_exceeded_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} keep exceeding the limit {{ $labels.limit }}."

      - alert: PilotAuthFailures
        expr: rate(pilot_auth_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning callers away ({{ $labels.reason }})."

      - alert: PilotProxiesLacking
        expr: pilot_proxies{state="lacking"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} need something that is withheld, missing or expired."

      - alert: PilotCertificateExpiring
        expr: pilot_certificates{state="expiring"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} certificates that {{ $labels.instance }} serves are about to expire."

      - alert: PilotCertificateExpired
        expr: pilot_certificates{state="expired"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} certificates that {{ $labels.instance }} serves have expired."

      - alert: PilotStoreUnreachable
        expr: pilot_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the fleet's store, so no new revision goes out."

      - alert: PilotFleetHasNoLeader
        expr: max by (job, cluster, namespace, installation) (pilot_fleet_leader and pilot_store_up == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No replica of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} leads, though the store answers."

      - alert: PilotReplicaDiffers
        expr: pilot_fleet_differs{part=~"endpoints|secrets"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves other {{ $labels.part }} than the rest of its fleet."

      # This is for replicas without a store. While endpoints churn, any two scrapes may differ,
      # so it takes a replica that stands still.
      - alert: PilotEndpointsOrSecretsDisagree
        expr: |
          max by (job, cluster, namespace, installation, type) (pilot_live_digest)
          != min by (job, cluster, namespace, installation, type) (pilot_live_digest)
          and min by (job, cluster, namespace, installation, type) (changes(pilot_live_digest[10m])) == 0
          unless on (job, cluster, namespace, installation) pilot_store_up
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replicas of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} serve different {{ $labels.type }} resources."

      - alert: PilotRolloutWaiting
        expr: |
          pilot_rollout_verdicts{gate=~"traffic|check|person", verdict=~"wait|inconclusive"} > 0
          and ignoring (gate, verdict, phase) pilot_rollout_phase{phase="progressing"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The rollout on {{ $labels.instance }} has waited an hour for the gate {{ $labels.gate }}."
