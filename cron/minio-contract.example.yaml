# How this MinIO delivers bucket notifications. Keep it in git; bucket-reconciler audit checks it.

# minio for the builds of github.com/minio/minio; otherwise the name of the fork or product
distribution: minio
# the exact release on every node
release: RELEASE.2025-01-20T14-49-07Z
# the id in notify_webhook:<id>; _ for the target without one
target: PRIMARY
# asynchronous or synchronous
mode: asynchronous
# the HTTP statuses that count as delivered
success: 200-299
# how long MinIO waits for the target's answer
timeout: 1m
# attempts after the first: a number, or unlimited
retries: unlimited
# the wait between attempts, or none
retryInterval: 3s
# events that can wait on one node
queueLimit: 100000
# where they wait: the path of queue_dir, memory or none
queueStorage: /var/lib/minio/events
# whether waiting events are sent after a restart
survivesRestart: true
# what a full queue does: drop-newest, drop-oldest, block-writes or reject-writes
overflow: drop-newest

# Each missing, unsupported or deprecated feature, with the failure that one would observe. Add your own.
limitations:
  no-backpressure: A write succeeds even when its event is dropped, in either mode. The writer sees no error.
  no-retry-settings: The timeout and the retries cannot be set. A target that answers after the timeout counts as failed.
  redirect-loses-event: A 301, 302 or 303 is followed by a GET with no body. If that answers 2xx, the event counts as delivered.
  no-replica-events: An object that arrives by replication is in the bucket, and no event is sent for it.
  no-events-while-starting: A starting node takes writes before it has loaded the notification rules. Those writes send no event.
  no-dead-letter-queue: An event that the target keeps refusing holds up all later ones, until the queue overflows.
  no-fsync: The queue is on one node and is not synced. Events go missing after a power cut or the loss of its disk.
  no-failed-attempt-metric: Failed sends from the queue move no failure counter. Only the queue length grows.
  events-wait-in-memory: A write is answered while its event is only in memory. A stop, a crash or a long burst loses such events.
  deprecated-total-metrics: minio_notify_events_errors_total, _events_sent_total and _current_send_in_progress are
    deprecated. An alert on them goes silent when an upgrade removes them.

# What the capacity command starts from. Without peakRate, it measures the peak in the ledger.
capacity:
  peakRate: 20 # events a second
  maxOutage: 1h # the longest time without a delivery
  drainRate: 100 # events a second that the target takes from one node
  storage: 1GiB # disk for the queue on one node
