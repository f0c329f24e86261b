rule_files: [alerts.yaml]
tests:
  # A sidecar loses admin, ages, and then refuses everything.
  - interval: 1m
    input_series:
      - series: remit_sidecar_linked{instance="a"}
        values: 1x9 0x70
      - series: remit_sidecar_snapshot_age_seconds{instance="a"}
        values: 0x9 0+60x70
      - series: remit_sidecar_ready{instance="a"}
        values: 1x69 0x10
      - series: remit_sidecar_spool_bytes{instance="a"}
        values: 8000000x9 8000000+4000000x70
      - series: remit_admin_database_up{instance="x"}
        values: 1x80
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="RemitSidecarUnlinked"}', value: 1 }
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - { labels: '{alertname="RemitSidecarUnlinked"}', value: 1 }
          - { labels: '{alertname="RemitSnapshotAging"}', value: 1 }
          - { labels: '{alertname="RemitSidecarRefusingAll"}', value: 1 }
          - { labels: '{alertname="RemitSpoolGrowing"}', value: 1 }
  # Admin is down only when no replica reaches the database.
  - interval: 1m
    input_series:
      - series: remit_admin_database_up{instance="x"}
        values: 0x30
      - series: remit_admin_database_up{instance="y"}
        values: 1x9 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="RemitAdminDown"}', value: 1 }
  # One drifted call is enough, and is forgotten.
  - interval: 1m
    input_series:
      - series: remit_sidecar_calls_total{upstream="erp",verdict="denied",code="release_toolkit_drifted"}
        values: _x15 1x20 2x20
      - series: remit_admin_database_up
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="RemitDrift"}', value: 1 }
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 37m
        exp_samples:
          - { labels: '{alertname="RemitDrift"}', value: 1 }
      - expr: *firing
        eval_time: 55m
        exp_samples: []
  # A few failures are no alarm, and many are.
  - interval: 1m
    input_series:
      - series: remit_sidecar_call_ends_total{upstream="erp",end="completed"}
        values: 0+100x60
      - series: remit_sidecar_call_ends_total{upstream="erp",end="upstream_failed"}
        values: 0+1x29 30+50x30
      - series: remit_admin_requests_total{status="200"}
        values: 0+100x60
      - series: remit_admin_requests_total{status="503"}
        values: 0+1x29 30+50x30
      - series: remit_admin_database_up
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - { labels: '{alertname="RemitUpstreamFailing"}', value: 1 }
          - { labels: '{alertname="RemitAdminErrors"}', value: 1 }
  # What stays wrong is reported.
  - interval: 1m
    input_series:
      - series: remit_sidecar_ledger_writable
        values: 1x9 0x70
      - series: remit_sidecars{project="p",state="pending"}
        values: 0x9 1x70
      - series: remit_job_lag_seconds{kind="gate"}
        values: 0x9 0+60x70
      - series: remit_certifications{project="p",state="lapsed"}
        values: 0x9 2x70
      - series: remit_webhook_deliveries_pending{project="p"}
        values: 0x9 3x70
      - series: remit_admin_database_up
        values: 1x80
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - { labels: '{alertname="RemitLedgerUnwritable"}', value: 1 }
          - { labels: '{alertname="RemitSidecarsBehind"}', value: 1 }
          - { labels: '{alertname="RemitJobsWaiting"}', value: 1 }
          - { labels: '{alertname="RemitCertificationLapsed"}', value: 1 }
          - { labels: '{alertname="RemitWebhooksStuck"}', value: 1 }
