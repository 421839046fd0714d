import type { Pipeline } from '../config/pipeline.js';
import { sinkName } from '../config/sinks.js';
import type { Database } from '../db/database.js';
import { noteDeployment } from '../db/deployments.js';
import { recordUnlocked } from '../db/ledger.js';
import { recallRawKeys } from '../db/origins.js';
import { confirmedByConsumer } from '../db/pipelines.js';
import { countQuarantined, quarantineMessages, type SetAside } from '../db/quarantined.js';
import type { ObjectEvent } from '../model/types.js';
import { Failure } from '../support/errors.js';
import { fieldsOf } from '../support/json.js';
import { log } from '../support/log.js';
import { byPipeline, type Routed, reasonToQuarantine, routeDeliveries } from './route.js';
import { attributionOf, type FeedPlan } from './sources.js';

// What every reader's messages go through.

export interface FeedTotals {
  /** First deliveries. */
  recorded: number;
  /** Messages with no event of these pipelines. */
  skipped: number;
  quarantined: number;
}

/**
 * The quarantine limit for a shared source, which may carry any amount of other traffic. Such a source keeps its
 * messages, so those over the limit are not lost.
 */
const MOST_QUARANTINED = 1000;

/** The MinIO deployments whose events each pipeline is known to have had. */
const deployments = new WeakMap<Pipeline, Set<string>>();

async function noteDeployments(db: Database, pipeline: Pipeline, events: ObjectEvent[]): Promise<void> {
  const known = deployments.get(pipeline) ?? new Set();
  deployments.set(pipeline, known);
  for (const { record } of events) {
    const id = fieldsOf(record.responseElements)['x-minio-deployment-id'];
    if (typeof id !== 'string' || !/^[\w-]{1,64}$/.test(id) || known.has(id)) continue;
    await noteDeployment(db, pipeline.name, id);
    known.add(id);
  }
}

/** Checks the job's stored `confirm` setting, because the reader's own setting may differ. */
async function refuseUnconfirmed(db: Database, pipelines: Pipeline[]): Promise<void> {
  const [name] = await confirmedByConsumer(
    db,
    pipelines.map((each) => each.name),
  );
  if (name)
    throw new Failure(`for pipeline ${name} the job has confirm: consumer, so only the consumer's own records count`);
}

/** Puts the messages' events in the ledger, and what cannot be used in quarantine. Doing it twice is harmless. */
export async function recordMessages(db: Database, plan: FeedPlan, bodies: Uint8Array[]): Promise<FeedTotals> {
  const isDedicated = plan.source.kind === 'sqs';
  const attribution = attributionOf(plan);
  await recallRawKeys(db, plan.routes);
  const decoder = new TextDecoder();
  const originals: Routed[] = [];
  const bad: SetAside[] = [];
  let skipped = 0;
  for (const body of bodies) {
    const routing = routeDeliveries(decoder.decode(body), plan.routes, attribution);
    const reason = isDedicated ? reasonToQuarantine(routing) : routing.problems[0];
    if (reason) bad.push({ purpose: 'record', reason, body: Buffer.from(body) });
    else if (routing.routed.length === 0) skipped++;
    // Skip re-emits: only the sender knows if the sink accepted one, and we may have a copy of a refused message.
    originals.push(...routing.routed.filter(({ event }) => !event.fromListing));
  }

  let recorded = 0;
  const groups = byPipeline(originals);
  await refuseUnconfirmed(db, [...groups.keys()]);
  for (const [pipeline, events] of groups) {
    recorded += await recordUnlocked(db, pipeline, 'import', events);
    await noteDeployments(db, pipeline, events);
  }
  const room = isDedicated || bad.length === 0 ? bad.length : MOST_QUARANTINED - (await countQuarantined(db));
  const kept = bad.slice(0, Math.max(0, room));
  await quarantineMessages(db, kept);
  if (kept[0])
    log.warn({ source: sinkName(plan.source), messages: kept.length, reason: kept[0].reason }, 'quarantined messages');
  return { recorded, skipped: skipped + bad.length - kept.length, quarantined: kept.length };
}
