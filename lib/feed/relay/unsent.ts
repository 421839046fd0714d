import type { Pipeline } from '../../config/pipeline.js';
import { type Database, databaseNow, transaction } from '../../db/database.js';
import { findingOf, openGaps } from '../../db/findings.js';
import { acquireLease, awaitLease, holding, type Lease, renewLease } from '../../db/leases.js';
import { hasEventAfter, type Recordable, recordUnlocked } from '../../db/ledger.js';
import { eventKeysOf, recallRawKeys } from '../../db/origins.js';
import { quarantineMessages } from '../../db/quarantined.js';
import {
  countUnsent,
  deleteUnsent,
  noteUnsentFailure,
  recordsBehind,
  type Unsent,
  unsentPage,
} from '../../db/unsent-events.js';
import type { Job } from '../../engine/job.js';
import { parseNotification } from '../../messages/parse.js';
import { matchesFilter } from '../../model/filter.js';
import { Outage } from '../../model/outage.js';
import type { Kind, ObjectEvent, Write } from '../../model/types.js';
import { lookUpLimit, versionsOf } from '../../store/head.js';
import { isUnanswered, StoreError } from '../../store/store-error.js';
import { byKey } from '../../support/collections.js';
import { problemOf } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { openSink } from '../../transports/destinations.js';
import { type Sink, SinkError } from '../../transports/sink.js';
import { forwardEvent } from '../route.js';

// Sends the events that the relay stored because a sink was failing. They are original events, so no brake holds them.

const PAGE = 100;

const leaseOf = ({ name }: Pipeline) => `unsent ${name}`;

interface Sender {
  db: Database;
  pipeline: Pipeline;
  sink: Sink;
  signal: AbortSignal;
  /** Without `lookUp` no removal is sent, since the ledger alone may not know of a newer creation. */
  lookUp?: (key: string) => Promise<Write | undefined>;
  /** Called with an object that was written while its key's removal was being sent. */
  onOvertaken?: (write: Write) => Promise<unknown>;
}

const eventIn = (record: string, pipeline: Pipeline) =>
  parseNotification(record, { eventKeys: eventKeysOf(pipeline) })[0] as ObjectEvent;

/** The key's current object, if its event may have reached the sink. An event queued behind the removal has not. */
async function newerObject({ db, pipeline, lookUp }: Sender, removal: Unsent): Promise<Write | undefined> {
  const newest = await lookUp?.(removal.key);
  if (newest?.kind !== 'created') return undefined;
  const behind = (await recordsBehind(db, pipeline.name, removal)).map((record) => eventIn(record, pipeline));
  return behind.some(({ kind, etag }) => kind === 'created' && etag === newest.etag) ? undefined : newest;
}

/** Whether the sink has since received the opposite event, so that sending this one would misstate whether the key exists. */
async function isOvertaken(sender: Sender, unsent: Unsent, event: ObjectEvent): Promise<boolean> {
  const wasFollowedBy = (kind: Kind) => hasEventAfter(sender.db, sender.pipeline.name, { ...event, kind });
  if (unsent.endsKey) return (await newerObject(sender, unsent)) !== undefined || wasFollowedBy('created');
  return event.kind === 'created' && !event.versionId && wasFollowedBy('removed');
}

/** Each key's events go in order, and wait behind one that fails. Gives the first failure. */
async function sendAll(sender: Sender, lease: Lease): Promise<Problem | undefined> {
  const { db, pipeline, sink, signal, lookUp } = sender;
  await recallRawKeys(db, [pipeline]);
  const outage = new Outage();
  const stalledKeys = new Set<string>();
  const limit = lookUpLimit();
  let failure: Problem | undefined;

  async function fail(unsent: Unsent, error: SinkError | StoreError): Promise<void> {
    const refused = error instanceof SinkError && error.refused;
    outage.noteFailure(
      problemOf(error),
      error instanceof SinkError ? error.kind !== 'unanswered' : !isUnanswered(error),
    );
    if (refused && unsent.refusals + 1 >= pipeline.maxAttempts) {
      const body = Buffer.from(unsent.record);
      return transaction(db, async (tx) => {
        await quarantineMessages(tx, [{ purpose: 'forward', pipeline: pipeline.name, reason: error.message, body }]);
        await deleteUnsent(tx, [unsent]);
      });
    }
    failure ??= problemOf(error);
    stalledKeys.add(unsent.key);
    await noteUnsentFailure(db, unsent.id, error.message, refused);
  }

  async function sendPage(page: Unsent[]): Promise<void> {
    const settled: Unsent[] = [];
    const accepted: Recordable[] = [];
    const overtakers: Write[] = [];
    async function send(unsent: Unsent): Promise<void> {
      if (stalledKeys.has(unsent.key) || signal.aborted) return;
      const event = eventIn(unsent.record, pipeline);
      try {
        if (matchesFilter(event.key, pipeline) && !(await limit(() => isOvertaken(sender, unsent, event)))) {
          accepted.push(await forwardEvent(sink, { pipeline, event }));
          const written = unsent.endsKey && (await limit(() => newerObject(sender, unsent)));
          if (written) overtakers.push(written);
        }
        settled.push(unsent);
        outage.noteSuccess();
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof SinkError || error instanceof StoreError)) throw error;
        await fail(unsent, error);
      }
    }
    async function sendInOrder(ofKey: Unsent[]): Promise<void> {
      for (const unsent of ofKey) await send(unsent);
    }
    await Promise.all([...byKey(page).values()].map(sendInOrder));
    if (pipeline.confirm === 'sink' && accepted.length > 0) await recordUnlocked(db, pipeline, 'sink', accepted);
    for (const write of overtakers) await sender.onOvertaken?.(write);
    await deleteUnsent(db, settled);
  }

  for (let after = 0; !signal.aborted && !outage.cause; ) {
    const page = await unsentPage(db, pipeline.name, { after, limit: PAGE, beforeRemovals: !lookUp });
    if (page.length === 0) break;
    await renewLease(db, lease);
    await sendPage(page);
    after = page.at(-1)?.id ?? after;
  }
  return failure;
}

/** Sends stored events from the relay. Does nothing while another process is sending them. */
export async function resendFromRelay(sender: Sender): Promise<void> {
  const { db, pipeline } = sender;
  const lease = await acquireLease(db, leaseOf(pipeline), pipeline.lease);
  if (lease) await holding(db, lease, () => sendAll(sender, lease));
}

/** Returns why some events remain unsent, if any do. */
async function sendFromTurn(sender: Omit<Sender, 'sink'>): Promise<Problem | undefined> {
  const { db, pipeline, signal } = sender;
  if (!pipeline.sink || (await countUnsent(db, pipeline.name)) === 0) return undefined;
  const lease = await awaitLease(db, leaseOf(pipeline), pipeline.lease, signal);
  if (!lease) return undefined;
  const failure = await holding(db, lease, async () => {
    const sink = await openSink(pipeline);
    signal.addEventListener('abort', () => sink.close());
    return sendAll({ ...sender, sink }, lease).finally(() => sink.close());
  });
  return failure && { code: 'events_unsent', amount: await countUnsent(db, pipeline.name), because: failure };
}

export function sendUnsent({ db, pipeline, pipelineId, store, signal }: Job): Promise<Problem | undefined> {
  async function announceAgain(write: Write) {
    const now = await databaseNow(db);
    const finding = { ...findingOf(write, 'scheduled', 0, true), wrongSince: now };
    return openGaps(db, { pipelineId, turnBeganAt: now }, [finding]);
  }
  const lookUp = async (key: string) => (await versionsOf(store, key, 1))[0];
  return sendFromTurn({ db, pipeline, signal, lookUp, onOvertaken: announceAgain });
}

/** A bucket is emptied before it is deleted, so its last events may be many removals. */
export const sendUnsentOfDeleted = (db: Database, pipeline: Pipeline, signal: AbortSignal) =>
  sendFromTurn({ db, pipeline, signal, lookUp: async () => undefined });
