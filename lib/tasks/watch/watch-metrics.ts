import { Counter, Gauge, Registry } from 'prom-client';
import { labelsOf, PIPELINE_LABELS, type Pipeline } from '../../config/pipeline.js';
import type { Meter } from '../../engine/job.js';
import type { Handler } from '../../support/http-server.js';
import { metricsAnswer } from '../../support/http-server.js';
import type { Listener } from './listener.js';
import type { WaitingRoom } from './waiting-room.js';

/** The state of one pipeline in `watch`. */
export interface Watched {
  pipeline: Pipeline;
  room: WaitingRoom;
  listener: Listener;
  meter: Meter;
}

const METRICS: [name: string, help: string, read: (watched: Watched) => number][] = [
  ['connected', 'Whether the live stream is connected.', ({ listener }) => Number(!listener.problem)],
  ['heard_total', 'Writes that came in the live stream.', ({ listener }) => listener.received],
  ['waiting_events', 'Streamed writes that wait for their grace, or for Postgres.', ({ room }) => room.count],
  ['dropped_total', 'Streamed events that found no room, or could not be read.', ({ listener }) => listener.dropped],
  ['repaired_total', 'Re-emits that the sink accepted.', ({ meter }) => meter.sent],
];

export function watchRoutes(all: readonly Watched[]): Handler {
  const registry = new Registry();
  for (const [name, help, read] of METRICS) {
    new (name.endsWith('_total') ? Counter : Gauge)({
      name: `reconciler_watch_${name}`,
      help,
      labelNames: PIPELINE_LABELS,
      registers: [registry],
      collect(this: Counter | Gauge) {
        this.reset();
        for (const watched of all) this.inc(labelsOf(watched.pipeline), read(watched));
      },
    });
  }
  return async (_, { pathname }) => {
    // Health ignores the store and Postgres, since a restart would fix neither and would lose the waiting events.
    if (pathname === '/healthz') return { status: 200, body: 'ok\n' };
    if (pathname !== '/metrics') return { status: 404, body: { error: 'the routes are /healthz and /metrics' } };
    return metricsAnswer(registry);
  };
}
