import { Counter, Histogram, Registry } from 'prom-client';
import { labelsOf, PIPELINE_LABELS } from '../config/labels.js';
import type { Pipeline } from '../config/settings.js';

export type RelayMetrics = ReturnType<typeof relayMetrics>;

export function relayMetrics(pipelines: readonly Pipeline[]) {
  const registry = new Registry();
  const common = (name: string, help: string) => ({ name: `reconciler_relay_${name}`, help, registers: [registry] });
  const counter = (name: string, help: string) => {
    const metric = new Counter({ ...common(name, help), labelNames: PIPELINE_LABELS });
    // A series that appears with its first event would hide that event from increase().
    for (const pipeline of pipelines) metric.inc(labelsOf(pipeline), 0);
    return metric;
  };
  const eventAge = new Histogram({
    ...common('event_age_seconds', 'Time from an event to its acceptance by the sink.'),
    labelNames: PIPELINE_LABELS,
    buckets: [0.1, 1, 5, 15, 60, 120, 300, 900, 3600, 14_400, 86_400],
  });
  for (const pipeline of pipelines) eventAge.zero(labelsOf(pipeline));
  return {
    registry,
    eventAge,
    forwarded: counter('forwarded_total', 'Events that the sink accepted.'),
    failed: counter('failed_total', 'Events that the sink did not accept; MinIO was told to send them again.'),
    unrecorded: counter('unrecorded_total', 'Forwarded events that did not reach the ledger, and will be sent again.'),
    quarantined: new Counter(common('quarantined_total', 'Messages that were malformed or matched no pipeline.')),
  };
}
