groups:
  - name: remit-sidecars
    rules:
      - alert: RemitSidecarRefusingAll
        expr: remit_sidecar_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The sidecar at {{ $labels.instance }} cannot decide, so it refuses every call."
          description: Its log says why. Check that it can reach admin, and that its token stands.
      - alert: RemitLedgerUnwritable
        expr: remit_sidecar_ledger_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The sidecar at {{ $labels.instance }} cannot record calls, so it refuses them."
          description: Make room on its state volume. Do not delete the spool, which is evidence.
      - alert: RemitSidecarUnlinked
        expr: remit_sidecar_linked == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The sidecar at {{ $labels.instance }} has lost admin, and would miss a suspension."
          description: It decides from its last snapshot for an hour or more, then refuses calls.
      - alert: RemitSnapshotAging
        expr: remit_sidecar_snapshot_age_seconds > 1800
        labels: { severity: critical }
        annotations:
          summary: "The sidecar at {{ $labels.instance }} has had no word from admin for half an hour."
          description: By default it refuses the calls of high and critical applications after an hour.
      - alert: RemitSpoolGrowing
        expr: remit_sidecar_spool_bytes > 128 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The sidecar at {{ $labels.instance }} is not shipping its ledger."
          description: Check admin and PostgreSQL. When the disk is full, calls are refused.
      - alert: RemitSidecarsBehind
        expr: max by (project) (remit_sidecars{state="pending"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Sidecars of {{ $labels.project }} may be deciding without the latest change."
          description: Find them with `remit sidecars list`, and delete those that are gone for good.

  - name: remit-calls
    rules:
      - alert: RemitDrift
        # The second half sees the first refusal, which creates its series.
        expr: >-
          sum by (upstream, code) (
            increase(remit_sidecar_calls_total{code=~"release_.*_drifted"}[10m]) > 0
            or remit_sidecar_calls_total{code=~"release_.*_drifted"}
              unless remit_sidecar_calls_total offset 10m
          )
        labels: { severity: warning }
        annotations:
          summary: "Calls to {{ $labels.upstream }} differ from what was approved ({{ $labels.code }})."
          description: Find them with `remit calls list --code CODE`.
      - alert: RemitUpstreamFailing
        expr: >-
          sum by (upstream) (rate(remit_sidecar_call_ends_total{end="upstream_failed"}[5m]))
          / sum by (upstream) (rate(remit_sidecar_call_ends_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the calls to {{ $labels.upstream }} get no answer."
          description: Run `remit doctor`.

  - name: remit-control
    rules:
      - alert: RemitAdminDown
        expr: absent(remit_admin_database_up == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No admin replica is up and reaching PostgreSQL, so no agent can be suspended.
          description: Sidecars go on from their snapshots for an hour or more.
      - alert: RemitAdminErrors
        expr: >-
          sum(rate(remit_admin_requests_total{status=~"5.."}[5m]))
          / sum(rate(remit_admin_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Admin fails over a twentieth of its requests.
          description: Its log has the causes.
      - alert: RemitJobsWaiting
        expr: max by (kind) (remit_job_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.kind }} job has waited over five minutes for a worker."
          description: Check the workers and Redis.
      - alert: RemitCertificationLapsed
        expr: sum by (project) (max by (project, state) (remit_certifications{state=~"lapsed|suspended"})) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Certifications have lapsed in {{ $labels.project }}."
          description: Find them with `remit registry list`, and recertify them.
      - alert: RemitWebhooksStuck
        expr: max by (project) (remit_webhook_deliveries_pending) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Notifications of {{ $labels.project }} are not being delivered."
          description: Check the endpoints, and that workers can reach them.
