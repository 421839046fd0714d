import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { labelsOf, PIPELINE_LABELS, type Pipeline } from '../../config/pipeline.js';

export type RelayMetrics = ReturnType<typeof relayMetrics>;

const MINUTE_MS = 60_000;

export function relayMetrics(keptOf: (pipeline: Pipeline) => number) {
  const registry = new Registry();
  const common = (name: string, help: string) => ({ name: `reconciler_relay_${name}`, help, registers: [registry] });
  const counter = (name: string, help: string) => new Counter({ ...common(name, help), labelNames: PIPELINE_LABELS });
  const counters = {
    forwarded: counter('forwarded_total', 'Events that the sink accepted.'),
    failed: counter('failed_total', 'Events that the sink did not accept.'),
    unrecorded: counter('unrecorded_total', 'Forwarded events that there was no room to keep while Postgres was away.'),
  };
  const eventAge = new Histogram({
    ...common('event_age_seconds', 'Time from an event to its acceptance by the sink.'),
    labelNames: PIPELINE_LABELS,
    buckets: [0.1, 1, 5, 15, 60, 120, 300, 900, 3600, 14_400, 86_400],
  });

  // A histogram's buckets cannot be compared with each pipeline's own limit, so the alert has these two gauges.
  const oldest = new Map<Pipeline, { ageMs: number; seenAt: number }[]>();
  const recent = (pipeline: Pipeline) =>
    (oldest.get(pipeline) ?? []).filter(({ seenAt }) => performance.now() - seenAt < MINUTE_MS);
  const worstAge = (pipeline: Pipeline) => Math.max(0, ...recent(pipeline).map(({ ageMs }) => ageMs));
  const gauge = (name: string, help: string, read: (pipeline: Pipeline) => number) =>
    new Gauge({
      ...common(name, help),
      labelNames: PIPELINE_LABELS,
      collect() {
        for (const pipeline of oldest.keys()) this.set(labelsOf(pipeline), read(pipeline));
      },
    });
  gauge('max_delivery_age_seconds', 'The setting maxDeliveryAge.', ({ maxDeliveryAge }) => maxDeliveryAge / 1000);
  gauge(
    'worst_event_age_seconds',
    'The greatest event age of the last minute; 0 when nothing was forwarded.',
    (pipeline) => worstAge(pipeline) / 1000,
  );
  gauge('kept_events', 'Forwarded events that wait in memory for Postgres.', keptOf);

  return {
    registry,
    /** In milliseconds. */
    worstAge,
    /** A series that appears with its first event would hide that event from increase(). */
    add(pipeline: Pipeline): void {
      if (oldest.has(pipeline)) return;
      oldest.set(pipeline, []);
      eventAge.zero(labelsOf(pipeline));
      for (const metric of Object.values(counters)) metric.inc(labelsOf(pipeline), 0);
    },
    observeAge(pipeline: Pipeline, ageMs: number): void {
      eventAge.observe(labelsOf(pipeline), Math.max(0, ageMs) / 1000);
      // One entry a second at most, whatever the rate of events.
      const last = oldest.get(pipeline)?.at(-1);
      if (last && performance.now() - last.seenAt < 1000) last.ageMs = Math.max(last.ageMs, ageMs);
      else oldest.set(pipeline, [...recent(pipeline), { ageMs, seenAt: performance.now() }]);
    },
    ...counters,
    quarantined: new Counter(
      common('quarantined_total', 'Messages that were malformed, of no pipeline, or refused for good.'),
    ),
  };
}
