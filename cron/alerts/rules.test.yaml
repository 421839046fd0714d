# promtool test rules rules.test.yaml
# Each check lists every alert that fires at that moment, so it also shows that all the others are silent.
# There is one sample a minute.
rule_files: [rules.yaml]
evaluation_interval: 1m
group_eval_order:
  - bucket-reconciler.delivery
  - bucket-reconciler.reconciliation
  - bucket-reconciler.absence
  - bucket-reconciler.pages
tests:
  - name: the sink is down for 45 minutes; the queue fills from minute 10, overflows at minute 50 and drains; one page
    interval: 1m
    input_series:
      - &monitor { series: 'reconciler_healthy{pipeline="uploads",minio_instance="m"}', values: 1x120 }
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}',
          values: 0x9 0+2500x40 100000x4 80000-20000x4 0x60,
        }
      - {
          series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}',
          values: 0x50 2500+2500x4 12500x64,
        }
      - { series: 'reconciler_relay_failed_total{pipeline="uploads",minio_instance="m"}', values: 0x10 20+20x44 900x64 }
      - {
          series: 'reconciler_relay_forwarded_total{pipeline="uploads",minio_instance="m"}',
          values: 0x55 20000+20000x4 100100+100x59,
        }
      - {
          series: 'reconciler_relay_worst_event_age_seconds{pipeline="uploads",minio_instance="m"}',
          values: 1x55 2700-500x4 1x59,
        }
      - { series: 'reconciler_relay_max_delivery_age_seconds{pipeline="uploads",minio_instance="m"}', values: 300x120 }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_unfinished"}',
          values: 0x29 1x34 0x55,
        }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="MinioDeliveryStalled"}', value: 1 }
          - { labels: '{alertname="RelayDeliveryFailing"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="MinioDeliveryStalled"}', value: 1 }
          - { labels: '{alertname="MinioQueueFilling"}', value: 1 }
          - { labels: '{alertname="RelayDeliveryFailing"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - expr: *firing
        eval_time: 52m
        exp_samples:
          - { labels: '{alertname="MinioDeliveryStalled"}', value: 1 }
          - { labels: '{alertname="MinioQueueFilling"}', value: 1 }
          - { labels: '{alertname="MinioEventsDropped"}', value: 1 }
          - { labels: '{alertname="RelayDeliveryFailing"}', value: 1 }
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - { labels: '{alertname="BucketDeliveryResumed"}', value: 1 }
          - { labels: '{alertname="RelayDeliveryAgeHigh"}', value: 1 }
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - { expr: *firing, eval_time: 80m, exp_samples: [] }
      # How often each page has begun.
      - expr: &pages |
          sum by (alertname) (
            (1 + changes(ALERTS_FOR_STATE{severity="critical"}[2h]))
            and on (alertname, minio_instance, pipeline) max_over_time(ALERTS{alertstate="firing"}[2h])
          )
        eval_time: 100m
        exp_samples:
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }

  - name: one event waits on each of two nodes, until MinIO vanishes, which is no recovery
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}',
          values: 0x5 1x10 stale,
        }
      - {
          series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}',
          values: 0x16 stale,
        }
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n2",target_id="T"}',
          values: 0x5 1x10 stale,
        }
      - {
          series: 'minio_notify_target_failed_events{minio_instance="m",server="n2",target_id="T"}',
          values: 0x16 stale,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 7m, exp_samples: [] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="MinioDeliveryStalled"}', value: 2 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }] }
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="MinioSignalsAbsent"}', value: 2 }] }
      - { expr: *pages, eval_time: 100m, exp_samples: [{ labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }] }

  - name: a busy queue that is never seen empty has not stalled
    interval: 1m
    input_series:
      - *monitor
      - { series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}', values: 3x120 }
      - {
          series: 'minio_notify_target_total_events{minio_instance="m",server="n1",target_id="T"}',
          values: 1000+1000x120,
        }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }

  - name: a burst that is small against the limit, and one failed send, are no alarm
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}',
          values: 0x5 4000 2000 0x112,
        }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
      - { series: 'reconciler_relay_failed_total{pipeline="uploads",minio_instance="m"}', values: 0x5 1x114 }
      - { series: 'reconciler_relay_forwarded_total{pipeline="uploads",minio_instance="m"}', values: 0x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 7m, exp_samples: [] }
      - { expr: *firing, eval_time: 8m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - { expr: *pages, eval_time: 100m, exp_samples: [] }

  - name: a queue that drains, but stays over half full
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}',
          values: 60000-1000x30,
        }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="MinioQueueFilling"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - { expr: *firing, eval_time: 20m, exp_samples: [] }

  - name: events are skipped because the memory queue is full
    interval: 1m
    input_series:
      - *monitor
      - { series: 'minio_notify_events_skipped_total{minio_instance="m",server="n1"}', values: 7x9 9x110 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="MinioEventsDropped"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - { expr: *firing, eval_time: 25m, exp_samples: [] }

  - name: a restart hides no loss, though the counter shows the same value; a restart alone is none
    interval: 1m
    input_series:
      - *monitor
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 8x29 0x90 }
      - {
          series: 'minio_node_process_starttime_seconds{minio_instance="m",server="n1"}',
          values: -9000x9 570x19 1770x90,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="MinioEventsDropped"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }
      - { expr: *firing, eval_time: 31m, exp_samples: [] }

  - name: a release without a counter of losses says so, and its full queue counts as loss
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}',
          values: 0x9 100000x110,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 9m, exp_samples: [{ labels: '{alertname="MinioSignalsAbsent"}', value: 1 }] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="MinioSignalsAbsent"}', value: 1 }
          - { labels: '{alertname="MinioEventsDropped"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }

  - name: delivery age is compared with the pipeline's own limit
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_relay_worst_event_age_seconds{pipeline="uploads",minio_instance="m"}',
          values: 480x9 481x110,
        }
      - { series: 'reconciler_relay_max_delivery_age_seconds{pipeline="uploads",minio_instance="m"}', values: 600x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RelayDeliveryAgeHigh"}', value: 1 }
          - { labels: '{alertname="BucketDeliveryAtRisk"}', value: 1 }

  - name: Postgres is down for half an hour, and the first run after it finds a breach; one page
    interval: 1m
    input_series:
      - { series: 'reconciler_healthy{pipeline="uploads",minio_instance="m"}', values: 1x9 stale _x29 0x4 1x74 }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="watermark_late"}',
          values: 0x9 stale _x29 1x4 0x74,
        }
      - {
          series: 'reconciler_last_breach_age_seconds{pipeline="uploads",minio_instance="m"}',
          values: 9999x9 stale _x29 9999x4 0+60x74,
        }
      - { series: 'reconciler_relay_unrecorded_total{pipeline="uploads",minio_instance="m"}', values: 0x9 1+1x29 30x80 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="ReconcilerSignalsAbsent"}', value: 1 }
          - { labels: '{alertname="RelayEventsUnrecorded"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }
      - expr: *firing
        eval_time: 42m
        exp_samples:
          - { labels: '{alertname="ReconcilerLate"}', value: 1 }
          - { labels: '{alertname="RelayEventsUnrecorded"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }
      - {
          expr: *firing,
          eval_time: 60m,
          exp_samples: [{ labels: '{alertname="ReconcilerLatencyBreached"}', value: 1 }],
        }
      - { expr: *firing, eval_time: 106m, exp_samples: [] }
      - { expr: *pages, eval_time: 100m, exp_samples: [{ labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }] }

  - name: the CronJob of two pipelines is suspended while gaps wait; one page
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="watermark_late"}',
          values: 0x9 1x110,
        }
      - {
          series: 'reconciler_problem{pipeline="logs",minio_instance="m",problem="watermark_late"}',
          values: 0x11 1x108,
        }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_unfinished"}',
          values: 0x9 1x110,
        }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="full_run_overdue"}',
          values: 0x29 1x90,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ReconcilerLate"}', value: 2 }
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="ReconcilerLate"}', value: 2 }
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="ReconcilerFullRunOverdue"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }
      - { expr: *pages, eval_time: 100m, exp_samples: [{ labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }] }

  - name: one range of the full run keeps failing, and later the relay keeps events for Postgres
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="full_run_failing"}',
          values: 1x29 0x90,
        }
      - {
          series: 'reconciler_relay_kept_events{pipeline="uploads",minio_instance="m"}',
          values: 0x39 5 0x19 5+5x9 0x50,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="ReconcilerCheckFailing"}', value: 1 }] }
      - { expr: *firing, eval_time: 40m, exp_samples: [] }
      - { expr: *firing, eval_time: 65m, exp_samples: [{ labels: '{alertname="RelayEventsUnrecorded"}', value: 1 }] }
      - { expr: *pages, eval_time: 100m, exp_samples: [] }

  - name: the relay and the job have different sinks, briefly in a rollout and then for good
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="sink_mismatch"}',
          values: 1x5 0x20 1x90,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - { expr: *firing, eval_time: 45m, exp_samples: [{ labels: '{alertname="ReconcilerMisconfigured"}', value: 1 }] }

  - name: an unfed ledger holds its pipeline; one page
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="ledger_unfed"}', values: 1x120 }
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="held"}', values: 1x120 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="ReconcilerMisconfigured"}', value: 1 }
          - { labels: '{alertname="ReconcilerHeld"}', value: 1 }

  - name: a pipeline never runs
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="never_run"}', values: 1x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="ReconcilerNeverRan"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }

  - name: a hold, whose gaps then grow old; one page
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="held"}', values: 0x9 1x110 }
      - { series: 'reconciler_paused{pipeline="uploads",minio_instance="m"}', values: 0x9 1x110 }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_unfinished"}',
          values: 0x24 1x95,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - { expr: *firing, eval_time: 11m, exp_samples: [{ labels: '{alertname="ReconcilerHeld"}', value: 1 }] }
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="ReconcilerHeld"}', value: 1 }
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotRepairing"}', value: 1 }
      - { expr: *pages, eval_time: 100m, exp_samples: [{ labels: '{alertname="ReconcilerNotRepairing"}', value: 1 }] }

  - name: exhausted gaps page until they are retried
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_exhausted"}',
          values: 0x9 1x19 0x90,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="ReconcilerGapsExhausted"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotRepairing"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: unfinished gaps page only once nobody has paused the pipeline
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_unfinished"}', values: 1x120 }
      - { series: 'reconciler_paused{pipeline="uploads",minio_instance="m"}', values: 1x19 0x100 }
    promql_expr_test:
      - { expr: *firing, eval_time: 19m, exp_samples: [{ labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotRepairing"}', value: 1 }

  - name: a pipeline that only observes does not page, and one on AWS expects neither MinIO nor a relay
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="gaps_unfinished"}', values: 1x120 }
      - {
          series: 'reconciler_pipeline_info{pipeline="uploads",minio_instance="m",store_type="aws",confirm="sink",mode="observe"}',
          values: 1x120,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="ReconcilerGapsUnfinished"}', value: 1 }] }

  - name: a drill fails, and the next passes
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_drill_passed{pipeline="uploads",minio_instance="m"}', values: 1x9 0x9 1x100 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 11m, exp_samples: [{ labels: '{alertname="ReconcilerDrillFailed"}', value: 1 }] }
      - { expr: *firing, eval_time: 20m, exp_samples: [] }

  - name: a pipeline that was never drilled is not overdue, though another is drilled
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_drill_age_seconds{pipeline="uploads",minio_instance="m"}', values: 691200+60x120 }
      - { series: 'reconciler_drill_age_seconds{pipeline="invoices",minio_instance="m"}', values: 0+60x120 }
      - { series: 'reconciler_drill_passed{pipeline="invoices",minio_instance="m"}', values: 1x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 60m, exp_samples: [] }

  - name: the last drill failed, and none has followed for 8 days
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_drill_age_seconds{pipeline="uploads",minio_instance="m"}', values: 691200+60x120 }
      - { series: 'reconciler_drill_passed{pipeline="uploads",minio_instance="m"}', values: 0x120 }
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="ReconcilerDrillFailed"}', value: 1 }
          - { labels: '{alertname="ReconcilerDrillOverdue"}', value: 1 }

  - name: the last drill passed, and none has followed for 8 days
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_drill_age_seconds{pipeline="uploads",minio_instance="m"}', values: 691200+60x120 }
      - { series: 'reconciler_drill_passed{pipeline="uploads",minio_instance="m"}', values: 1x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - { expr: *firing, eval_time: 16m, exp_samples: [{ labels: '{alertname="ReconcilerDrillOverdue"}', value: 1 }] }

  - name: messages wait in quarantine
    interval: 1m
    input_series:
      - *monitor
      - { series: "reconciler_quarantined_messages", values: 0x9 2x110 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - {
          expr: *firing,
          eval_time: 15m,
          exp_samples: [{ labels: '{alertname="ReconcilerMessagesQuarantined"}', value: 1 }],
        }

  - name: the readers of two streams die; one stream does not give its retention
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_stream_lag_seconds{stream="a"}', values: 0+60x120 }
      - { series: 'reconciler_stream_retention_seconds{stream="a"}', values: 7200x120 }
      - { series: 'reconciler_stream_lag_seconds{stream="b"}', values: 0+60x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 35m, exp_samples: [] }
      - { expr: *firing, eval_time: 36m, exp_samples: [{ labels: '{alertname="ReconcilerStreamLagging"}', value: 1 }] }
      - { expr: *firing, eval_time: 66m, exp_samples: [{ labels: '{alertname="ReconcilerStreamLagging"}', value: 2 }] }

  - name: records expired unread
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_stream_last_expiry_age_seconds{stream="a"}', values: 9999x9 0+60x110 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - {
          expr: *firing,
          eval_time: 10m,
          exp_samples: [{ labels: '{alertname="ReconcilerStreamRecordsExpired"}', value: 1 }],
        }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the monitor was never scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="ReconcilerSignalsAbsent"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }

  - name: a mistyped pipeline is removed
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_healthy{pipeline="typo"}', values: 0x9 stale }
      - { series: 'reconciler_problem{pipeline="typo",problem="never_run"}', values: 1x9 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: one of two monitors vanishes
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_healthy{pipeline="logs"}', values: 1x9 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="ReconcilerSignalsAbsent"}', value: 1 }
          - { labels: '{alertname="ReconcilerNotDetecting"}', value: 1 }

  - name: a MinIO pipeline's relay and MinIO are scraped only from minute 10; then the relay vanishes
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_pipeline_info{pipeline="uploads",minio_instance="m",store_type="minio",confirm="sink",mode="repair"}',
          values: 1x120,
        }
      - { series: 'reconciler_relay_forwarded_total{pipeline="uploads",minio_instance="m"}', values: _x10 0x9 stale }
      - { series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}', values: _x10 0x110 }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RelaySignalsAbsent"}', value: 1 }
          - { labels: '{alertname="MinioSignalsAbsent"}', value: 1 }
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="RelaySignalsAbsent"}', value: 1 }] }

  - name: a pipeline that its broker feeds needs no relay, and nor does a deleted bucket or one without events, but the feed must work
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_pipeline_info{pipeline="uploads",minio_instance="m",store_type="minio",confirm="sink",mode="repair"}',
          values: 1x60,
        }
      - {
          series: 'reconciler_pipeline_info{pipeline="gone",minio_instance="m",store_type="minio",confirm="sink",mode="repair"}',
          values: 1x60,
        }
      - { series: 'reconciler_bucket_deleted{pipeline="gone",minio_instance="m"}', values: 1x60 }
      - {
          series: 'reconciler_pipeline_info{pipeline="silent",minio_instance="m",store_type="minio",confirm="sink",mode="repair"}',
          values: 1x60,
        }
      - { series: 'reconciler_announcements_total{pipeline="silent",minio_instance="m"}', values: 0x60 }
      - { series: 'reconciler_feed_lag_seconds{pipeline="uploads",minio_instance="m"}', values: 0x60 }
      - {
          series: 'reconciler_problem{pipeline="uploads",minio_instance="m",problem="feed_stalled"}',
          values: 0x19 1x9 0x30,
        }
      - { series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}', values: 0x60 }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 21m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="ReconcilerFeedStalled"}', value: 1 }] }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }

  - name: MinIO is scraped, but lacks the pipeline's target
    interval: 1m
    input_series:
      - *monitor
      - {
          series: 'reconciler_pipeline_info{pipeline="uploads",minio_instance="m",store_type="minio",target_id="OTHER"}',
          values: 1x120,
        }
      - { series: 'minio_notify_target_queue_length{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
      - { series: 'minio_notify_target_failed_events{minio_instance="m",server="n1",target_id="T"}', values: 0x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="MinioSignalsAbsent"}', value: 1 }] }

  - name: of two replicas of watch one is cut off; the other drops events for a while, and later dies
    interval: 1m
    input_series:
      - *monitor
      - { series: 'reconciler_watch_connected{pipeline="uploads",minio_instance="m",pod="a"}', values: 1x5 0x115 }
      - { series: 'reconciler_watch_connected{pipeline="uploads",minio_instance="m",pod="b"}', values: 1x60 stale }
      - {
          series: 'reconciler_watch_dropped_total{pipeline="uploads",minio_instance="m",pod="b"}',
          values: 0x20 9+9x10 99x29 stale,
        }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="ReconcilerWatchDeaf"}', value: 1 }] }
      - { expr: *firing, eval_time: 50m, exp_samples: [] }
      - { expr: *firing, eval_time: 70m, exp_samples: [{ labels: '{alertname="ReconcilerWatchDeaf"}', value: 1 }] }
      - { expr: *pages, eval_time: 100m, exp_samples: [] }
