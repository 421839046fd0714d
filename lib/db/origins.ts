import { sql } from 'kysely';
import { pipelineNamed } from '../config/patterns.js';
import type { Configured, Pipeline } from '../config/pipeline.js';
import { showsRawKeys } from '../messages/parse.js';
import type { EventKeys, Origin } from '../messages/render.js';
import type { ObjectEvent } from '../model/types.js';
import { type Database, rows } from './database.js';

// What only a store's own events can tell: the fields that all of them share, and whether their keys are escaped.

const SAVE_EVERY_MS = 3_600_000;
/** Whether these stores escape keys is known, or depends on a store type that only the database has. */
const KNOWN_SOURCES = [undefined, 'minio:s3', 'aws:s3', 'ceph:s3'];

/** The names that `note_origin` reads. The rest has user metadata, which Postgres's JSON may be unable to hold. */
const NOTED_FIELDS = `eventSource awsRegion opaqueData responseElements x-minio-deployment-id x-minio-origin-endpoint s3
  configurationId bucket arn id ownerIdentity principalId object key`.split(/\s+/);

interface Observed {
  /** An event record that is yet to be saved. */
  unsaved?: ObjectEvent['record'] | undefined;
  sampledAt: number;
  sampledRawKey?: boolean;
  hasRawKeys?: boolean;
}

const observed = new WeakMap<Pipeline, Observed>();

function observedOf(pipeline: Pipeline): Observed {
  if (!observed.has(pipeline)) observed.set(pipeline, { sampledAt: -Infinity });
  return observed.get(pipeline) as Observed;
}

/** The setting, or else what this process has seen or recalled. */
export const eventKeysOf = (pipeline: Pipeline): EventKeys =>
  pipeline.eventKeys ?? (observed.get(pipeline)?.hasRawKeys ? 'raw' : 'encoded');

/** The answers of `sharedEventKeys`, which is asked for each event, and perhaps about thousands of pipelines. */
let shared = new WeakMap<readonly Pipeline[], EventKeys>();

/** For the pipelines of one bucket: what one of them has learned holds for all. */
export function sharedEventKeys(pipelines: readonly Pipeline[]): EventKeys {
  const keys = shared.get(pipelines) ?? (pipelines.some((each) => eventKeysOf(each) === 'raw') ? 'raw' : 'encoded');
  shared.set(pipelines, keys);
  return keys;
}

function noteRawKeys(pipeline: Pipeline): void {
  observedOf(pipeline).hasRawKeys = true;
  shared = new WeakMap();
}

/** Keeps an original event for `saveOrigin`: one an hour, and the first whose key is plainly not escaped. */
export function observeEvent(pipeline: Pipeline, { record, fromListing }: ObjectEvent): void {
  if (fromListing) return;
  const own = observedOf(pipeline);
  const isFirstRawKey = !own.sampledRawKey && showsRawKeys(record);
  if (isFirstRawKey) own.sampledRawKey = true;
  if (isFirstRawKey && !KNOWN_SOURCES.includes(record.eventSource as string)) noteRawKeys(pipeline);
  if (!isFirstRawKey && performance.now() - own.sampledAt < SAVE_EVERY_MS) return;
  own.unsaved = record;
  own.sampledAt = performance.now();
}

export async function saveOrigin(db: Database, pipeline: Pipeline): Promise<void> {
  const own = observedOf(pipeline);
  const record = own.unsaved;
  if (!record) return;
  own.unsaved = undefined;
  const storable = JSON.stringify(record, NOTED_FIELDS);
  await sql`SELECT reconciler.note_origin(id, ${storable}) FROM reconciler.pipeline WHERE name = ${pipeline.name}`.execute(
    db,
  );
}

/** Tells `eventKeysOf` what other processes have seen. */
export async function recallRawKeys(db: Database, configured: readonly Configured[]): Promise<void> {
  const asking = sql<{ name: string }>`
    SELECT name FROM reconciler.pipeline p
    WHERE EXISTS (SELECT FROM reconciler.event_origin WHERE has_raw_keys) AND reconciler.has_raw_keys(p.id)`;
  for (const { name } of await rows(db, asking)) {
    const pipeline = pipelineNamed(configured, name);
    if (pipeline) noteRawKeys(pipeline);
  }
}

/** Empty until the pipeline, or one whose work it took over, has had an original event. */
export async function readOrigin(db: Database, pipelineIds: number[]): Promise<Origin> {
  const found = await db
    .selectFrom('reconciler.event_origin')
    .select('fields')
    .where('pipeline_id', 'in', pipelineIds)
    .orderBy('noted_at', 'desc')
    .executeTakeFirst();
  return (found?.fields ?? {}) as Origin;
}
