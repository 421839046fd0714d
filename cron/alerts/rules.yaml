# Generated from cron/chart/rules.yaml by "npm run manifests". Do not edit it.
# Alert rules for bucket-reconciler and MinIO's notifications. docs/operations/monitoring.md says what to adapt.
# A warning names one symptom. Only the last group pages, and it gathers the warnings that one cause sets off.
groups:
  - name: bucket-reconciler.delivery
    rules:
      # MinIO does not export its queue_limit: put yours here. With several targets, give the smallest.
      - record: reconciler:minio_queue_limit
        expr: vector(100000)

      # With queue_dir, a failing target moves no counter: the queue just never gets shorter.
      # The last clause spares a busy queue that is never seen empty, but passes on most of what arrives.
      - alert: MinioDeliveryStalled
        expr: |
          max by (minio_instance, server, target_id) (
            min_over_time(minio_notify_target_queue_length[2m]) > 0
            and resets(minio_notify_target_queue_length[2m]) == 0
            unless minio_notify_target_queue_length
              < 0.5 * (increase(minio_notify_target_total_events[2m]) - increase(minio_notify_target_failed_events[2m]))
          )
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: Events wait on {{ $labels.server }} for target {{ $labels.target_id }}, and the queue does not shrink.
          threshold: more than 0 events wait
          window: 2m
          runbook_url: docs/runbooks/MinioDeliveryStalled.md

      - alert: MinioQueueFilling
        expr: |
          max by (minio_instance, server, target_id) (
            minio_notify_target_queue_length / scalar(reconciler:minio_queue_limit) > 0.5
            or (
              minio_notify_target_queue_length / scalar(reconciler:minio_queue_limit) > 0.05
              and predict_linear(minio_notify_target_queue_length[5m], 1800) > scalar(reconciler:minio_queue_limit)
            )
          )
        for: 1m
        labels: { severity: warning, owner: storage }
        annotations:
          summary: The queue of target {{ $labels.target_id }} on {{ $labels.server }} is {{ $value | humanizePercentage }} full.
          threshold: over 0.5 of the limit; or over 0.05, and full within 1800 s
          window: 5m
          runbook_url: docs/runbooks/MinioQueueFilling.md

      # increase() misses what a restarted node lost before its first scrape, so a young node's whole count is taken.
      # Releases before 2023-12-14 count no losses: there, a full queue stands for them.
      - alert: MinioEventsDropped
        expr: |
          max by (minio_instance, server, target_id) (
            increase(minio_notify_target_failed_events[5m]) > 0
            or increase(minio_notify_events_skipped_total[5m]) > 0
            or (
              (minio_notify_target_failed_events > 0 or minio_notify_events_skipped_total > 0)
              and on (minio_instance, server) time() - minio_node_process_starttime_seconds < 300
            )
            or (minio_notify_target_queue_length >= scalar(reconciler:minio_queue_limit) unless minio_notify_target_failed_events)
          )
        labels: { severity: warning, owner: storage }
        annotations:
          summary: MinIO on {{ $labels.server }} is losing events.
          threshold: more than 0 events dropped or skipped
          window: 5m
          runbook_url: docs/runbooks/MinioEventsDropped.md

      # The wait is longer than the window, so that one failure on a quiet pipeline does not fire.
      - alert: RelayDeliveryFailing
        expr: |
          sum by (pipeline, minio_instance, target_id) (rate(reconciler_relay_failed_total[2m]))
          / sum by (pipeline, minio_instance, target_id) (
            rate(reconciler_relay_failed_total[2m]) + rate(reconciler_relay_forwarded_total[2m])
          ) > 0.1
        for: 3m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The sink of {{ $labels.pipeline }} does not accept {{ $value | humanizePercentage }} of the relay's sends.
          threshold: over 0.1 of sends fail
          window: 3m
          runbook_url: docs/runbooks/RelayDeliveryFailing.md

      - alert: RelayDeliveryAgeHigh
        expr: |
          max by (pipeline, minio_instance, target_id) (
            max_over_time(reconciler_relay_worst_event_age_seconds[2m]) / reconciler_relay_max_delivery_age_seconds
          ) > 0.8
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: Events of {{ $labels.pipeline }} take {{ $value | humanizePercentage }} of maxDeliveryAge to reach the sink.
          threshold: over 0.8 of maxDeliveryAge
          window: 2m
          runbook_url: docs/runbooks/RelayDeliveryAgeHigh.md

      - alert: RelayEventsUnrecorded
        expr: |
          sum by (pipeline, minio_instance, target_id) (increase(reconciler_relay_unrecorded_total[10m])) > 0
          or sum by (pipeline, minio_instance, target_id) (min_over_time(reconciler_relay_kept_events[2m])) > 0
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The relay forwards events of {{ $labels.pipeline }} that it cannot record, so they may be sent twice.
          threshold: more than 0 events
          window: 10m
          runbook_url: docs/runbooks/RelayEventsUnrecorded.md

      # It needs a sign of delivery: an alert also ends when its series vanishes.
      - alert: BucketDeliveryResumed
        expr: |
          count by (minio_instance) (
            max_over_time(ALERTS{alertname=~"MinioDeliveryStalled|RelayDeliveryFailing", alertstate="firing"}[15m])
            or (
              max_over_time(ALERTS{alertname="MinioEventsDropped", alertstate="firing"}[15m])
              unless on (minio_instance) ALERTS{alertname="MinioEventsDropped"}
            )
          ) > 0
          and on (minio_instance) (
            resets(minio_notify_target_queue_length[2m]) > 0 or increase(reconciler_relay_forwarded_total[2m]) > 0
          )
          unless on (minio_instance) ALERTS{alertname=~"MinioDeliveryStalled|RelayDeliveryFailing"}
        labels: { severity: info, owner: pipeline }
        annotations:
          summary: "{{ $labels.minio_instance }} delivers events again."
          threshold: more than 0 events delivered after a failure
          window: 15m
          runbook_url: docs/runbooks/BucketDeliveryResumed.md

  # The view reconciler.pipelines decides what a problem is. These rules only wait and tell.
  - name: bucket-reconciler.reconciliation
    rules:
      - alert: ReconcilerNeverRan
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="never_run"}) > 0
        for: 15m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: No run of {{ $labels.pipeline }} has ever checked a window.
          threshold: 0 complete runs
          window: 15m
          runbook_url: docs/runbooks/ReconcilerNeverRan.md

      - alert: ReconcilerLate
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="watermark_late"}) > 0
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: Writes of {{ $labels.pipeline }} have gone unchecked for longer than maxInterval.
          threshold: the watermark's age is 1 maxInterval (900 s by default) or more
          window: 1m
          runbook_url: docs/runbooks/ReconcilerLate.md

      - alert: ReconcilerFullRunOverdue
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="full_run_overdue"}) > 0
        for: 15m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The full run of {{ $labels.pipeline }} is overdue.
          threshold: its age is fullEvery plus maxInterval (87300 s by default) or more
          window: 15m
          runbook_url: docs/runbooks/ReconcilerFullRunOverdue.md

      - alert: ReconcilerCheckFailing
        expr: |
          max by (pipeline, minio_instance, target_id, problem) (
            reconciler_problem{problem="full_run_failing"} or reconciler_problem{problem="removals_unchecked"}
            or reconciler_problem{problem="buckets_unlisted"} or reconciler_problem{problem="correction_failing"}
          ) > 0
        for: 15m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The store keeps failing a part of the check of {{ $labels.pipeline }} ({{ $labels.problem }}).
          threshold: more than 0 ranges or keys
          window: 15m
          runbook_url: docs/runbooks/ReconcilerCheckFailing.md

      - alert: ReconcilerMisconfigured
        expr: |
          max by (pipeline, minio_instance, target_id, problem) (
            reconciler_problem{problem="dates_mismatch"} or reconciler_problem{problem="sink_mismatch"}
            or reconciler_problem{problem="ledger_unfed"} or reconciler_problem{problem="rule_missing"}
            or reconciler_problem{problem="filter_mismatch"} or reconciler_problem{problem="target_ambiguous"}
            or reconciler_problem{problem="removals_undecided"} or reconciler_problem{problem="replicas_undecided"}
            or reconciler_problem{problem="settings_mismatch"} or reconciler_problem{problem="query_mismatch"}
          ) > 0
        for: 10m
        labels: { severity: critical, owner: pipeline }
        annotations:
          summary: The job of {{ $labels.pipeline }} is not set up to repair every loss ({{ $labels.problem }}).
          threshold: 1 problem or more
          window: 10m
          runbook_url: docs/runbooks/ReconcilerMisconfigured.md

      # An age, and not the increase of a counter: that would miss a breach while the monitor was down or replaced.
      - alert: ReconcilerLatencyBreached
        expr: min by (pipeline, minio_instance, target_id) (reconciler_last_breach_age_seconds) < 3600
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: A lost event of {{ $labels.pipeline }} was found later than maxInterval.
          threshold: 1 breach or more
          window: 1h
          runbook_url: docs/runbooks/ReconcilerLatencyBreached.md

      - alert: ReconcilerHeld
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="held"}) > 0
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: A brake holds gaps of {{ $labels.pipeline }} until someone resumes it.
          threshold: 1 hold or more
          window: 1m
          runbook_url: docs/runbooks/ReconcilerHeld.md

      - alert: ReconcilerGapsExhausted
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="gaps_exhausted"}) > 0
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: Gaps of {{ $labels.pipeline }} have used up their attempts.
          threshold: more than 0 gaps
          window: 1m
          runbook_url: docs/runbooks/ReconcilerGapsExhausted.md

      - alert: ReconcilerGapsUnfinished
        expr: |
          max by (pipeline, minio_instance, target_id) (
            reconciler_problem{problem="gaps_unfinished"} or reconciler_problem{problem="events_unsent"}
          ) > 0
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: A gap of {{ $labels.pipeline }} has waited for its repair for longer than maxInterval.
          threshold: the oldest gap's age is 1 maxInterval (900 s by default) or more
          window: 1m
          runbook_url: docs/runbooks/ReconcilerGapsUnfinished.md

      - alert: ReconcilerMessagesQuarantined
        expr: max(reconciler_quarantined_messages) > 0
        for: 5m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: "Messages wait in quarantine: {{ $value }}."
          threshold: more than 0 messages
          window: 5m
          runbook_url: docs/runbooks/ReconcilerMessagesQuarantined.md

      - alert: ReconcilerDrillFailed
        expr: min by (pipeline, minio_instance, target_id) (reconciler_drill_passed) < 1
        for: 1m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The last drill of {{ $labels.pipeline }} failed.
          threshold: 1 failed drill
          window: 1m
          runbook_url: docs/runbooks/ReconcilerDrillFailed.md

      # Drills are optional. Only a pipeline that has had one has reconciler_drill_passed.
      - alert: ReconcilerDrillOverdue
        expr: |
          min by (pipeline, minio_instance, target_id) (reconciler_drill_age_seconds) > 8 * 86400
          and on (pipeline, minio_instance, target_id) reconciler_drill_passed
        for: 15m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: "{{ $labels.pipeline }} has had no drill for 8 days."
          threshold: over 8 days
          window: 15m
          runbook_url: docs/runbooks/ReconcilerDrillOverdue.md

      - alert: ReconcilerFeedStalled
        expr: max by (pipeline, minio_instance, target_id) (reconciler_problem{problem="feed_stalled"}) > 0
        for: 2m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The feed of {{ $labels.pipeline }} is not being read, so nothing new is checked.
          threshold: 0 readers work
          window: 2m
          runbook_url: docs/runbooks/ReconcilerFeedStalled.md

      # One replica that receives everything is enough. A watch that was seen in the last day is expected.
      - alert: ReconcilerWatchDeaf
        expr: |
          count by (pipeline, minio_instance) (max_over_time(reconciler_watch_connected[1d])) > 0
          unless on (pipeline, minio_instance) (
            reconciler_watch_connected > 0 unless increase(reconciler_watch_dropped_total[2m]) > 0
          )
        for: 5m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: No watch receives all writes of {{ $labels.pipeline }}, so losses wait for the scheduled job.
          threshold: 0 replicas are connected and drop nothing
          window: 5m
          runbook_url: docs/runbooks/ReconcilerWatchDeaf.md

      # A service that does not give its retention is taken to keep records for an hour.
      - alert: ReconcilerStreamLagging
        expr: |
          max by (stream) (
            reconciler_stream_lag_seconds / reconciler_stream_retention_seconds or reconciler_stream_lag_seconds / 3600
          ) > 0.5
        for: 5m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The reader of {{ $labels.stream }} is behind by {{ $value | humanizePercentage }} of the retention.
          threshold: over 0.5 of the retention
          window: 5m
          runbook_url: docs/runbooks/ReconcilerStreamLagging.md

      - alert: ReconcilerStreamRecordsExpired
        expr: min by (stream) (reconciler_stream_last_expiry_age_seconds) < 3600
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: Records of {{ $labels.stream }} may have expired before they were read.
          threshold: 1 expiry or more
          window: 1h
          runbook_url: docs/runbooks/ReconcilerStreamRecordsExpired.md

  # A missing series would silence the rules above. None of these depends on the name of a scrape job.
  - name: bucket-reconciler.absence
    rules:
      # A pipeline that never ran may be removed without being missed.
      - alert: ReconcilerSignalsAbsent
        expr: |
          count by (namespace, pipeline) (max_over_time(reconciler_healthy[1d])) > 0
          unless on (namespace, pipeline) reconciler_healthy
          unless on (namespace, pipeline) min_over_time(reconciler_problem{problem="never_run"}[1d]) > 0
          or on () absent(reconciler_healthy)
        for: 5m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: The monitor gives no metrics{{ with $labels.pipeline }} for {{ . }}{{ end }}.
          threshold: 0 series
          window: 5m
          runbook_url: docs/runbooks/ReconcilerSignalsAbsent.md

      # A relay is expected where one was seen, and where nothing else can fill a MinIO pipeline's ledger.
      - alert: RelaySignalsAbsent
        expr: |
          count by (namespace, pipeline) (
            max_over_time(reconciler_relay_forwarded_total[1d])
            or reconciler_pipeline_info{store_type="minio", confirm="sink", mode="repair"}
          ) > 0
          unless on (namespace, pipeline) (
            reconciler_relay_forwarded_total or reconciler_feed_lag_seconds or reconciler_announcements_total
            or reconciler_bucket_deleted
          )
        for: 5m
        labels: { severity: warning, owner: pipeline }
        annotations:
          summary: No relay gives metrics for {{ $labels.pipeline }}.
          threshold: 0 series
          window: 5m
          runbook_url: docs/runbooks/RelaySignalsAbsent.md

      # In turn: a pipeline's instance, its target, a node that was there, and the counter of losses.
      - alert: MinioSignalsAbsent
        expr: |
          count by (minio_instance, server, target_id) (
            reconciler_pipeline_info{store_type="minio", target_id=""}
              unless on (minio_instance) minio_notify_target_queue_length
            or reconciler_pipeline_info{store_type="minio", target_id!=""}
              unless on (minio_instance, target_id) minio_notify_target_queue_length
            or max_over_time(minio_notify_target_queue_length[1d])
              unless on (minio_instance, server, target_id) minio_notify_target_queue_length
            or minio_notify_target_queue_length unless minio_notify_target_failed_events
          ) > 0
        for: 5m
        labels: { severity: warning, owner: storage }
        annotations:
          summary: Notification metrics of {{ $labels.minio_instance }}{{ with $labels.server }} on {{ . }}{{ end }} are missing.
          threshold: 0 series
          window: 5m
          runbook_url: docs/runbooks/MinioSignalsAbsent.md

  # The first two outlast their warnings by 5m, so that one symptom giving way to the next is still one page.
  - name: bucket-reconciler.pages
    rules:
      - alert: BucketDeliveryAtRisk
        expr: |
          count by (minio_instance) (max_over_time(ALERTS{
            alertname=~"MinioDeliveryStalled|MinioQueueFilling|MinioEventsDropped|RelayDeliveryFailing|RelayDeliveryAgeHigh",
            alertstate="firing"
          }[5m])) > 0
        labels: { severity: critical, owner: pipeline }
        annotations:
          summary: Notifications of {{ $labels.minio_instance }} are delayed or being lost.
          threshold: more than 0 delivery warnings
          window: 5m
          runbook_url: docs/runbooks/BucketDeliveryAtRisk.md

      - alert: ReconcilerNotDetecting
        expr: |
          count(max_over_time(ALERTS{
            alertname=~"ReconcilerNeverRan|ReconcilerLate|ReconcilerSignalsAbsent", alertstate="firing"
          }[5m])) > 0
        labels: { severity: critical, owner: pipeline }
        annotations:
          summary: A lost notification would not be found in time, or nobody can tell.
          threshold: more than 0 detection warnings
          window: 5m
          runbook_url: docs/runbooks/ReconcilerNotDetecting.md

      # Gaps that wait by a person's choice do not page, nor do those whose cause has paged above.
      - alert: ReconcilerNotRepairing
        expr: |
          count by (pipeline, minio_instance) (
            ALERTS{alertname=~"ReconcilerHeld|ReconcilerGapsExhausted", alertstate="firing"}
            or (
              ALERTS{alertname="ReconcilerGapsUnfinished", alertstate="firing"}
              unless on (pipeline, minio_instance) (reconciler_paused > 0 or reconciler_pipeline_info{mode="observe"})
            )
          ) > 0
          unless on (minio_instance) ALERTS{alertname="BucketDeliveryAtRisk"}
          unless on (pipeline, minio_instance) ALERTS{alertname=~"ReconcilerLate|ReconcilerMisconfigured"}
        for: 5m
        labels: { severity: critical, owner: pipeline }
        annotations:
          summary: Lost events of {{ $labels.pipeline }} were found, and are not being repaired.
          threshold: more than 0 repair warnings
          window: 5m
          runbook_url: docs/runbooks/ReconcilerNotRepairing.md
