# Each alert is checked at a time when it must be quiet, and at one when it must fire.
rule_files: [alerts.yaml]

tests:
  # A replica of ours goes away, and so does another job's.
  - interval: 1m
    input_series:
      - {series: 'up{job="pilot", instance="a"}', values: 1x4 0x20}
      - {series: 'pilot_ready{job="pilot", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="other", instance="x"}', values: 0x25}
    alert_rule_test:
      - {alertname: PilotDown, eval_time: 8m}
      - alertname: PilotDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning}
            exp_annotations:
              summary: "a cannot be scraped."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotdown

  # One replica is unready, then the other vanishes.
  - interval: 1m
    input_series:
      - {series: 'pilot_ready{job="pilot", instance="a"}', values: 0x20}
      - {series: 'pilot_ready{job="pilot", instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: PilotNoReplicaReady, eval_time: 9m}
      - alertname: PilotNoReplicaReady
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: pilot, severity: critical}
            exp_annotations:
              summary: "No replica of pilot is ready, so new proxies get no config."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotnoreplicaready

  # A slow start, then a lasting one.
  - interval: 1m
    input_series:
      - {series: 'pilot_ready{job="pilot", instance="a"}', values: 0x3 1 0x10}
    alert_rule_test:
      - {alertname: PilotNotReady, eval_time: 8m}
      - alertname: PilotNotReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning}
            exp_annotations:
              summary: "a is running but serves nothing."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotnotready

  # Documents are held for different reasons.
  - interval: 1m
    input_series:
      - {series: 'pilot_config_held{job="pilot", instance="a", reason="invalid"}', values: 0 2x20}
      - {series: 'pilot_config_held{job="pilot", instance="a", reason="approval"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: PilotConfigHeld, eval_time: 9m}
      - alertname: PilotConfigHeld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning}
            exp_annotations:
              summary: "a holds back the edits of 3 documents."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotconfigheld

  # Warnings, then an error.
  - interval: 1m
    input_series:
      - {series: 'pilot_config_problems{job="pilot", instance="a", severity="warning"}', values: 4x20}
      - {series: 'pilot_config_problems{job="pilot", instance="a", severity="error"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: PilotViewNotServed, eval_time: 9m}
      - alertname: PilotViewNotServed
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: critical}
            exp_annotations:
              summary: "a has accepted config that some proxies do not get in full."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotviewnotserved

  # A source goes stale.
  - interval: 1m
    input_series:
      - {series: 'pilot_sources{job="pilot", instance="a", state="synced"}', values: 1x20}
      - {series: 'pilot_sources{job="pilot", instance="a", state="stale"}', values: 0x5 1x15}
    alert_rule_test:
      - {alertname: PilotSourceStale, eval_time: 9m}
      - alertname: PilotSourceStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: critical, state: stale}
            exp_annotations:
              summary: "a cannot reach a source, and serves its last state."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotsourcestale

  # A refusal that is mended, then one that lasts.
  - interval: 1m
    input_series:
      - {series: 'pilot_proxies{job="pilot", instance="a", state="refusing"}', values: 2x3 0 2x10}
    alert_rule_test:
      - {alertname: PilotProxiesRefusing, eval_time: 8m}
      - alertname: PilotProxiesRefusing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, state: refusing}
            exp_annotations:
              summary: "2 proxies on a refuse their config."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxiesrefusing

  # Pending proxies are fine, stuck ones are not.
  - interval: 1m
    input_series:
      - {series: 'pilot_proxies{job="pilot", instance="a", state="pending"}', values: 9x20}
      - {series: 'pilot_proxies{job="pilot", instance="a", state="stuck"}', values: 0x5 3x15}
    alert_rule_test:
      - {alertname: PilotProxiesStuck, eval_time: 9m}
      - alertname: PilotProxiesStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, state: stuck}
            exp_annotations:
              summary: "3 proxies on a do not acknowledge their config."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxiesstuck

  # Convergence slows down.
  - interval: 1m
    input_series:
      - {series: 'pilot_proxy_convergence_time_bucket{job="pilot", instance="a", le="10"}', values: 0+100x15 1550+50x20}
      - {series: 'pilot_proxy_convergence_time_bucket{job="pilot", instance="a", le="20"}', values: 0+100x36}
      - {series: 'pilot_proxy_convergence_time_bucket{job="pilot", instance="a", le="+Inf"}', values: 0+100x36}
    alert_rule_test:
      - {alertname: PilotConvergenceSlow, eval_time: 20m}
      - alertname: PilotConvergenceSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning}
            exp_annotations:
              summary: "Changes take over 10 s to reach the slowest 1% of proxies on a."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotconvergenceslow

  # A rollout halts.
  - interval: 1m
    input_series:
      - {series: 'pilot_rollout_phase{job="pilot", instance="a", phase="progressing"}', values: 1x5 0x5}
      - {series: 'pilot_rollout_phase{job="pilot", instance="a", phase="halted"}', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: PilotRolloutHalted, eval_time: 5m}
      - alertname: PilotRolloutHalted
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, phase: halted}
            exp_annotations:
              summary: "The rollout on a has halted."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotrollouthalted

  # A rollback is forgotten.
  - interval: 1m
    input_series:
      - {series: 'pilot_rollout_phase{job="pilot", instance="a", phase="rolled-back"}', values: 1x130}
    alert_rule_test:
      - {alertname: PilotSourcesNotInService, eval_time: 1h}
      - alertname: PilotSourcesNotInService
        eval_time: 125m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, phase: rolled-back}
            exp_annotations:
              summary: "a has been rolled-back for two hours."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotsourcesnotinservice

  # The disk fills.
  - interval: 1m
    input_series:
      - {series: 'pilot_state_write_errors_total{job="pilot", instance="a"}', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: PilotStateNotSaved, eval_time: 5m}
      - alertname: PilotStateNotSaved
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning}
            exp_annotations:
              summary: "a cannot write its state directory."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotstatenotsaved

  # One client past a limit, then many.
  - interval: 1m
    input_series:
      - {series: 'pilot_limit_exceeded_total{job="pilot", instance="a", limit="streams"}', values: 0 1x15 2+1x20}
    alert_rule_test:
      - {alertname: PilotLimitExceeded, eval_time: 15m}
      - alertname: PilotLimitExceeded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, limit: streams}
            exp_annotations:
              summary: "Clients of a keep exceeding the limit streams."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotlimitexceeded

  # One failed sign-in, then many.
  - interval: 1m
    input_series:
      - {series: 'pilot_auth_failures_total{job="pilot", instance="a", reason="invalid"}', values: 0 1x19 2+1x20}
    alert_rule_test:
      - {alertname: PilotAuthFailures, eval_time: 19m}
      - alertname: PilotAuthFailures
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, reason: invalid}
            exp_annotations:
              summary: "a keeps turning callers away (invalid)."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotauthfailures

  # A remote cluster is slow to sync, then lost.
  - interval: 1m
    input_series:
      - {series: 'pilot_remote_clusters{job="pilot", instance="a", state="syncing"}', values: 2x9 0x10}
      - {series: 'pilot_remote_clusters{job="pilot", instance="a", state="timeout"}', values: 0x9 2x10}
    alert_rule_test:
      - {alertname: PilotRemoteClusterLost, eval_time: 12m}
      - alertname: PilotRemoteClusterLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, state: timeout}
            exp_annotations:
              summary: "a cannot reach 2 remote clusters."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotremoteclusterlost

  # One replica lags behind an edit, then misses the next.
  - interval: 1m
    input_series:
      - {series: 'pilot_config_revision{job="pilot", instance="a"}', values: 5 7x18 9x20}
      - {series: 'pilot_config_revision{job="pilot", instance="b"}', values: 5x5 7x35}
    alert_rule_test:
      - {alertname: PilotReplicasDisagree, eval_time: 30m}
      - alertname: PilotReplicasDisagree
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: pilot, severity: warning}
            exp_annotations:
              summary: "The replicas of pilot hold different revisions."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotreplicasdisagree

  # One job scrapes two installations and another program. The other program goes down, which is
  # not our alert, and each installation has a revision of its own.
  - interval: 1m
    input_series:
      - {series: 'up{job="pods", namespace="edge", instance="a"}', values: 1x30}
      - {series: 'up{job="pods", namespace="edge", instance="shop"}', values: 1x4 0x25}
      - {series: 'pilot_ready{job="pods", namespace="edge", instance="a"}', values: 1x30}
      - {series: 'pilot_config_revision{job="pods", namespace="edge", instance="a"}', values: 5x30}
      - {series: 'pilot_config_revision{job="pods", namespace="mesh", instance="b"}', values: 7x30}
      - {series: 'pilot_config_revision{job="pods", namespace="mesh", cluster="eu", instance="c"}', values: 8x30}
      - {series: 'pilot_config_revision{job="vms", installation="blue", instance="d"}', values: 1x30}
      - {series: 'pilot_config_revision{job="vms", installation="green", instance="e"}', values: 2x30}
    alert_rule_test:
      - {alertname: PilotDown, eval_time: 25m}
      - {alertname: PilotReplicasDisagree, eval_time: 25m}

  # A healthy installation must not hide one in the same job that has no ready replica.
  - interval: 1m
    input_series:
      - {series: 'pilot_ready{job="pods", namespace="edge", instance="a"}', values: 1x20}
      - {series: 'pilot_ready{job="pods", namespace="mesh", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - alertname: PilotNoReplicaReady
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: pods, namespace: mesh, severity: critical}
            exp_annotations:
              summary: "No replica of pods/mesh is ready, so new proxies get no config."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotnoreplicaready

  # A secret arrives a moment after its listener. Later, one does not arrive.
  - interval: 1m
    input_series:
      - {series: 'pilot_proxies{job="pilot", instance="a", state="lacking"}', values: 2x3 0 2x10}
    alert_rule_test:
      - {alertname: PilotProxiesLacking, eval_time: 8m}
      - alertname: PilotProxiesLacking
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: critical, state: lacking}
            exp_annotations:
              summary: "2 proxies on a need something that is withheld, missing or expired."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotproxieslacking

  # Nobody renews a certificate.
  - interval: 1m
    input_series:
      - {series: 'pilot_certificates{job="pilot", instance="a", state="valid"}', values: 2x4 1x20}
      - {series: 'pilot_certificates{job="pilot", instance="a", state="expiring"}', values: 0x4 1x9 0x10}
      - {series: 'pilot_certificates{job="pilot", instance="a", state="expired"}', values: 0x14 1x10}
    alert_rule_test:
      - {alertname: PilotCertificateExpiring, eval_time: 8m}
      - alertname: PilotCertificateExpiring
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: warning, state: expiring}
            exp_annotations:
              summary: "1 certificates that a serves are about to expire."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotcertificateexpiring
      - {alertname: PilotCertificateExpired, eval_time: 12m}
      - alertname: PilotCertificateExpired
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: critical, state: expired}
            exp_annotations:
              summary: "1 certificates that a serves have expired."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotcertificateexpired

  # The leader changes, the store goes away for long, and nobody leads after it is back.
  - interval: 1m
    input_series:
      - {series: 'pilot_store_up{job="pilot", instance="a"}', values: 1x9 0x9 1x10}
      - {series: 'pilot_store_up{job="pilot", instance="b"}', values: 1x9 0x1 stale}
      - {series: 'pilot_fleet_leader{job="pilot", instance="a"}', values: 1 0x29}
      - {series: 'pilot_fleet_leader{job="pilot", instance="b"}', values: 0 0 1x7 0x1 stale}
    alert_rule_test:
      - {alertname: PilotStoreUnreachable, eval_time: 13m}
      - alertname: PilotStoreUnreachable
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot use the fleet's store, so no new revision goes out."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotstoreunreachable
      - {alertname: PilotFleetHasNoLeader, eval_time: 9m}
      - {alertname: PilotFleetHasNoLeader, eval_time: 18m}
      - alertname: PilotFleetHasNoLeader
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: pilot, severity: warning}
            exp_annotations:
              summary: "No replica of pilot leads, though the store answers."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotfleethasnoleader

  # One replica of a fleet keeps an old secret.
  - interval: 1m
    input_series:
      - {series: 'pilot_fleet_differs{job="pilot", instance="a", part="secrets"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: PilotReplicaDiffers, eval_time: 8m}
      - alertname: PilotReplicaDiffers
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, part: secrets, severity: warning}
            exp_annotations:
              summary: "a serves other secrets than the rest of its fleet."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotreplicadiffers

  # Endpoints churn so fast that scrapes never agree. Then one replica stops following.
  - interval: 1m
    input_series:
      - {series: 'pilot_live_digest{job="pilot", instance="a", type="eds"}', values: 0+2x50}
      - {series: 'pilot_live_digest{job="pilot", instance="b", type="eds"}', values: 1+2x24 49x25}
    alert_rule_test:
      - {alertname: PilotEndpointsOrSecretsDisagree, eval_time: 30m}
      - alertname: PilotEndpointsOrSecretsDisagree
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: pilot, type: eds, severity: warning}
            exp_annotations:
              summary: "The replicas of pilot serve different eds resources."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotendpointsorsecretsdisagree

  # A wave waits for a person. On another replica, a gate still says wait in a rollout that has stopped.
  - interval: 1m
    input_series:
      - {series: 'pilot_rollout_verdicts{job="pilot", instance="a", gate="person", verdict="wait"}', values: 1x70}
      - {series: 'pilot_rollout_phase{job="pilot", instance="a", phase="progressing"}', values: 1x70}
      - {series: 'pilot_rollout_verdicts{job="pilot", instance="b", gate="check", verdict="wait"}', values: 1x70}
      - {series: 'pilot_rollout_phase{job="pilot", instance="b", phase="progressing"}', values: 1x5 0x64}
    alert_rule_test:
      - {alertname: PilotRolloutWaiting, eval_time: 50m}
      - alertname: PilotRolloutWaiting
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: pilot, instance: a, gate: person, verdict: wait, severity: warning}
            exp_annotations:
              summary: "The rollout on a has waited an hour for the gate person."
              runbook_url: https://github.com/xdspilot/xdspilot/blob/main/docs/incident.md#pilotrolloutwaiting
