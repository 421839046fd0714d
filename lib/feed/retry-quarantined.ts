import { pipelineNamed } from '../config/patterns.js';
import type { Configured, Pipeline } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import { hasEventAfter, recordByName } from '../db/ledger.js';
import type { Operator } from '../db/operator-actions.js';
import { type Quarantined, quarantinedPages, releaseQuarantined } from '../db/quarantined.js';
import { endsKey } from '../model/types.js';
import { openSink } from '../transports/destinations.js';
import { type Sink, SinkError } from '../transports/sink.js';
import { recordRouted } from './record-file.js';
import {
  forwardEvent,
  isDroppedForDrill,
  type Routed,
  reasonToQuarantine,
  routeDeliveries,
  routeMessage,
} from './route.js';

interface Retry {
  /** Only these messages. */
  ids: number[] | undefined;
  /** The pipeline that a message was delivered to, if it matches several pipelines and its sender named none. */
  deliveredTo: string | undefined;
  operator: Operator;
  /** Called for each message that stays in quarantine. */
  onKept(id: number, reason: string): void;
}

/** Routes messages by the current configuration. A message leaves quarantine only after all its events are handled. */
export async function retryQuarantined(db: Database, pipelines: readonly Configured[], retry: Retry): Promise<number> {
  const sinks = new Map<Pipeline, Sink>();

  async function forward(routed: Routed): Promise<void> {
    const { pipeline, event } = routed;
    if (isDroppedForDrill(routed)) return;
    // A removal must not follow a newer creation of its key.
    if (endsKey(event) && (await hasEventAfter(db, pipeline.name, { ...event, kind: 'created' }))) return;
    const sink = sinks.get(pipeline) ?? (await openSink(pipeline));
    sinks.set(pipeline, sink);
    const forwarded = await forwardEvent(sink, routed);
    if (pipeline.confirm === 'sink') await recordByName(db, pipeline, 'sink', [forwarded]);
  }

  /** Returns why the message must stay in quarantine, or undefined if it was handled. */
  async function handle({ purpose, pipeline, body }: Quarantined): Promise<string | undefined> {
    const isUnclear = purpose === 'record' || routeMessage(body.toString(), pipelines, 'all').ambiguous;
    const named = pipeline ?? (isUnclear ? retry.deliveredTo : undefined);
    const candidates = named ? [pipelineNamed(pipelines, named) ?? []].flat() : pipelines;
    const routing =
      purpose === 'record'
        ? routeDeliveries(body.toString(), candidates, 'one')
        : routeMessage(body.toString(), candidates, 'all');
    const reason = reasonToQuarantine(routing);
    if (reason) return reason;
    try {
      if (purpose === 'record') await recordRouted(db, routing.routed);
      else for (const routed of routing.routed) await forward(routed);
      return undefined;
    } catch (error) {
      if (error instanceof SinkError && error.refused) return error.message;
      throw error;
    }
  }

  let released = 0;
  try {
    for await (const page of quarantinedPages(db, retry.ids)) {
      const handled: number[] = [];
      try {
        for (const message of page) {
          const reason = await handle(message);
          if (reason) retry.onKept(message.id, reason);
          else handled.push(message.id);
        }
      } finally {
        released += await releaseQuarantined(db, handled, 'retry', retry.operator);
      }
    }
    return released;
  } finally {
    for (const sink of sinks.values()) sink.close();
  }
}
