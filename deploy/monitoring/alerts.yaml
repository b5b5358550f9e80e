# Prometheus alert rules for xdspilot. Each one's runbook_url says what to do about it.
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
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotdown

      - alert: PilotNoReplicaReady
        expr: |
          max by (job, cluster, namespace, installation) (max_over_time(pilot_ready[1d]))
          unless on (job, cluster, namespace, installation) pilot_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} is ready, so new proxies get no config."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotnoreplicaready

      - alert: PilotNotReady
        expr: pilot_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but serves nothing."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotnotready

      - alert: PilotConfigHeld
        expr: sum without (reason) (pilot_config_held) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds back the edits of {{ $value }} documents."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotconfigheld

      - alert: PilotViewNotServed
        expr: pilot_config_problems{severity="error"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has accepted config that some proxies do not get in full."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotviewnotserved

      - alert: PilotSourceStale
        expr: pilot_sources{state="stale"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a source, and serves its last state."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotsourcestale

      - alert: PilotRemoteClusterLost
        expr: pilot_remote_clusters{state="timeout"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} remote clusters."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotremoteclusterlost

      - alert: PilotReplicasDisagree
        expr: |
          max by (job, cluster, namespace, installation) (pilot_config_revision)
          != min by (job, cluster, namespace, installation) (pilot_config_revision)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The replicas of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} hold different revisions."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotreplicasdisagree

      - alert: PilotProxiesRefusing
        expr: pilot_proxies{state="refusing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} refuse their config."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxiesrefusing

      - alert: PilotProxiesStuck
        expr: pilot_proxies{state="stuck"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} do not acknowledge their config."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxiesstuck

      - alert: PilotConvergenceSlow
        expr: histogram_quantile(0.99, rate(pilot_proxy_convergence_time_bucket[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Changes take over 10 s to reach the slowest 1% of proxies on {{ $labels.instance }}."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotconvergenceslow

      - alert: PilotRolloutHalted
        expr: pilot_rollout_phase{phase="halted"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout on {{ $labels.instance }} has halted."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotrollouthalted

      - alert: PilotSourcesNotInService
        expr: pilot_rollout_phase{phase=~"paused|aborted|rolled-back|frozen"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been {{ $labels.phase }} for two hours."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotsourcesnotinservice

      - alert: PilotStateNotSaved
        expr: increase(pilot_state_write_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotstatenotsaved

      - alert: PilotLimitExceeded
        expr: rate(pilot_limit_exceeded_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} keep exceeding the limit {{ $labels.limit }}."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotlimitexceeded

      - alert: PilotAuthFailures
        expr: rate(pilot_auth_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning callers away ({{ $labels.reason }})."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotauthfailures

      - alert: PilotProxiesLacking
        expr: pilot_proxies{state="lacking"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} proxies on {{ $labels.instance }} need something that is withheld, missing or expired."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxieslacking

      - alert: PilotCertificateExpiring
        expr: pilot_certificates{state="expiring"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} certificates that {{ $labels.instance }} serves are about to expire."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotcertificateexpiring

      - alert: PilotCertificateExpired
        expr: pilot_certificates{state="expired"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} certificates that {{ $labels.instance }} serves have expired."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotcertificateexpired

      - alert: PilotStoreUnreachable
        expr: pilot_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the fleet's store, so no new revision goes out."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotstoreunreachable

      - alert: PilotFleetHasNoLeader
        expr: max by (job, cluster, namespace, installation) (pilot_fleet_leader and pilot_store_up == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No replica of {{ $labels.job }}{{ with $labels.cluster }}/{{ . }}{{ end }}{{ with $labels.namespace }}/{{ . }}{{ end }}{{ with $labels.installation }}/{{ . }}{{ end }} leads, though the store answers."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotfleethasnoleader

      - alert: PilotReplicaDiffers
        expr: pilot_fleet_differs{part=~"endpoints|secrets"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves other {{ $labels.part }} than the rest of its fleet."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotreplicadiffers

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
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotendpointsorsecretsdisagree

      - alert: PilotRolloutWaiting
        expr: |
          pilot_rollout_verdicts{gate=~"traffic|check|person", verdict=~"wait|inconclusive"} > 0
          and ignoring (gate, verdict, phase) pilot_rollout_phase{phase="progressing"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The rollout on {{ $labels.instance }} has waited an hour for the gate {{ $labels.gate }}."
          runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotrolloutwaiting
