import { toMessage } from '../events/dialect.js';
import { isCanary } from '../events/keys.js';
import type { Sink } from '../sinks/sink.js';
import { sha256 } from '../support/digest.js';
import type { Routed } from './route.js';

/** A drill proves the repair by losing its canary's event here, on purpose. */
export function isDroppedForDrill({ event }: Routed): boolean {
  return event.kind === 'created' && !event.fromListing && isCanary(event.key);
}

/** Resolves once the sink has accepted the event, in the pipeline's dialect. */
export function forwardEvent(sink: Sink, { pipeline, event }: Routed): Promise<void> {
  const body = toMessage(event, pipeline.dialect, pipeline.region);
  // MinIO's retry of an event has the same body, so a FIFO queue drops it; a new write has another.
  return sink.send({ body, bucket: event.bucket, key: event.key, sendId: sha256(body) });
}
