import type { Pipeline } from '../config/settings.js';
import { sinkName } from '../config/sinks.js';
import { hold } from '../db/brakes.js';
import { type Database, transaction } from '../db/database.js';
import { noteDeployment } from '../db/feeds.js';
import { recordUnlocked } from '../db/ledger.js';
import { countQuarantined, quarantineMessages, type SetAside } from '../db/quarantined.js';
import type { ObjectEvent } from '../model/types.js';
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

/** Of a source that is shared, and so may hold any amount of other traffic. It keeps its messages, so none is lost. */
const MOST_QUARANTINED = 1000;

/** The MinIO deployments whose events each pipeline is known to have had. */
const deployments = new WeakMap<Pipeline, Set<string>>();

/**
 * Another installation's store may publish a bucket of the same name here. Its objects are not in our listing, and would
 * be announced as removed. Replicated sites and a rebuilt store look the same, so an operator decides.
 */
async function holdIfSecondStore(db: Database, pipeline: Pipeline, events: ObjectEvent[]): Promise<void> {
  const known = deployments.get(pipeline) ?? new Set();
  deployments.set(pipeline, known);
  for (const { record } of events) {
    const id = fieldsOf(record.responseElements)['x-minio-deployment-id'];
    if (typeof id !== 'string' || !/^[\w-]{1,64}$/.test(id) || known.has(id)) continue;
    await transaction(db, async (tx) => {
      const noted = await noteDeployment(tx, pipeline.name, id);
      const why = `its feed has events of this bucket's name from a second MinIO deployment, ${id}, whose objects may only be elsewhere`;
      if (noted && noted.deployments > 1) await hold(tx, noted.pipelineId, 'inferred removals', why);
    });
    known.add(id);
  }
}

/** Puts the messages' events in the ledger, and what cannot be used in quarantine. Doing it twice is harmless. */
export async function recordMessages(db: Database, plan: FeedPlan, bodies: Uint8Array[]): Promise<FeedTotals> {
  const isDedicated = plan.source.kind === 'sqs';
  const [attribution, decoder] = [attributionOf(plan), new TextDecoder()];
  const originals: Routed[] = [];
  const bad: SetAside[] = [];
  let skipped = 0;
  for (const body of bodies) {
    const routing = routeDeliveries(decoder.decode(body), plan.routes, attribution);
    const reason = isDedicated ? reasonToQuarantine(routing) : routing.problems[0];
    if (reason) bad.push({ purpose: 'record', reason, body: Buffer.from(body) });
    else if (routing.routed.length === 0) skipped++;
    // Only its sender knows whether the sink accepted a re-emit. Our copy may be of one that it refused.
    originals.push(...routing.routed.filter(({ event }) => !event.fromListing));
  }

  let recorded = 0;
  for (const [pipeline, events] of byPipeline(originals)) {
    recorded += await recordUnlocked(db, pipeline, 'import', events);
    if (pipeline.events?.includes('removed')) await holdIfSecondStore(db, pipeline, events);
  }
  const room = isDedicated || bad.length === 0 ? bad.length : MOST_QUARANTINED - (await countQuarantined(db));
  const kept = bad.slice(0, Math.max(0, room));
  await quarantineMessages(db, kept);
  if (kept[0])
    log.warn({ source: sinkName(plan.source), messages: kept.length, reason: kept[0].reason }, 'quarantined messages');
  return { recorded, skipped: skipped + bad.length - kept.length, quarantined: kept.length };
}
