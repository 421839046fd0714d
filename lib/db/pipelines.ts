import { sql } from 'kysely';
import { labelsOf, type Pipeline } from '../config/pipeline.js';
import { sharedSettings } from '../config/shared-settings.js';
import { sinkName } from '../config/sinks.js';
import { filterOf } from '../model/filter.js';
import type { DateMisfit } from '../model/recent-keys.js';
import type { RuleHistory } from '../model/rules.js';
import type { StoreType } from '../model/traits.js';
import type { Kind } from '../model/types.js';
import { UsageError } from '../support/errors.js';
import { startCoverage } from './coverage.js';
import { type Database, transaction } from './database.js';
import { declareFeed, inheritFeeds } from './feeds.js';
import { filterColumns, interval, millis } from './fragments.js';
import { registerPattern } from './patterns.js';
import { latestRuns } from './runs.js';
import { forgetOtherQuery } from './table-answers.js';

export interface PipelineState {
  id: number;
  name: string;
  bucket: string;
  /** Null until a run has met the store. */
  storeType: StoreType | null;
  watermark: number | null;
  /** Time since the watermark, on the database's clock. */
  watermarkAge: number | null;
  checkedFilter: unknown;
  /** Time since the last full run began, on the database's clock. */
  fullRunAge: number | null;
  lastFullRun: { listed: number; overMs: number } | null;
  /** The name of the pattern whose member it is. */
  pattern: string | null;
  registeredAt: number;
  /** The pipelines whose work it took over under a new name. */
  predecessorIds: number[];
  hasSuccessor: boolean;
  /** A key may have been deleted without a marker, and that is not settled yet. */
  infersRemovals: boolean;
}

const selectPipelines = (db: Database) =>
  db
    .selectFrom('reconciler.pipeline')
    .select(['id', 'name', 'bucket', 'pattern', 'store_type as storeType'])
    .select(['predecessor_ids as predecessorIds', 'has_successor as hasSuccessor', 'infers_removals as infersRemovals'])
    .select([
      'checked_filter as checkedFilter',
      millis('registered_at').as('registeredAt'),
      millis<number | null>('watermark').as('watermark'),
      millis<number | null>('now() - watermark_by_database').as('watermarkAge'),
      millis<number | null>('now() - last_full_at').as('fullRunAge'),
      sql<PipelineState['lastFullRun']>`(
        SELECT json_build_object('overMs', coalesce(r.plan #> '{pace,overMs}', '0'),
          'listed', r.listed + (SELECT coalesce(sum(listed), 0) FROM reconciler.key_range WHERE run_id = r.id))
        FROM reconciler.run r
        WHERE r.pipeline_id = pipeline.id AND r.started_at = pipeline.last_full_at AND r.kind = 'full' LIMIT 1
      )`.as('lastFullRun'),
    ]);

export function readPipeline(db: Database, id: number): Promise<PipelineState> {
  return selectPipelines(db).where('id', '=', id).executeTakeFirstOrThrow();
}

export async function registeredNames(db: Database): Promise<Set<string>> {
  return new Set((await db.selectFrom('reconciler.pipeline').select('name').execute()).map(({ name }) => name));
}

/** Those of these pipelines whose job last ran with `confirm: consumer`. */
export async function confirmedByConsumer(db: Database, names: string[]): Promise<string[]> {
  const named = db.selectFrom('reconciler.pipeline').select('name').where(sql<boolean>`name = ANY (${names}::text[])`);
  return (await named.where(sql<boolean>`shared_settings ->> 'confirm' = 'consumer'`).execute()).map(
    ({ name }) => name,
  );
}

/** Pipeline names in the order in which a turn takes them: the stalest first, but those whose last run failed go last. */
export async function orderOfTurn(db: Database): Promise<string[]> {
  const found = await db
    .selectFrom('reconciler.pipeline as p')
    .select('name')
    .orderBy(
      // Among the pipelines whose last run failed, the one that was tried longest ago goes first.
      sql`(SELECT CASE WHEN state = 'failed' THEN started_at END FROM ${latestRuns(sql`p.id`, { limit: 1 })} r)`,
      (order) => order.asc().nullsFirst(),
    )
    .orderBy('watermark_by_database', (order) => order.asc().nullsFirst())
    .orderBy('id')
    .execute();
  return found.map(({ name }) => name);
}

/** Finds a pipeline without registering it. Given a bucket, it throws if the pipeline is registered for another bucket. */
export async function findPipeline(
  db: Database,
  wanted: { name: string; bucket?: string },
): Promise<PipelineState | undefined> {
  const found = await selectPipelines(db).where('name', '=', wanted.name).executeTakeFirst();
  if (found && wanted.bucket && found.bucket !== wanted.bucket) {
    throw new UsageError(
      `pipeline ${found.name} has a ledger of bucket ${found.bucket}, not ${wanted.bucket}: ` +
        'correct the bucket, or give the new pipeline another name',
    );
  }
  return found;
}

function settingsOf(pipeline: Pipeline) {
  const { confirm, feed, mode, maxInterval, fullEvery, eventKeys: event_keys = null } = pipeline;
  const { minio_instance, target_id: minio_target } = labelsOf(pipeline);
  const limits = { max_interval: interval(maxInterval), full_every: interval(fullEvery) };
  const filter = { ...filterColumns(pipeline), events: filterOf(pipeline).events };
  return { ...filter, confirm, feed, mode, ...limits, minio_instance, minio_target, event_keys };
}

/** Gives the pipeline's id. The first time that a filter is seen, its coverage starts. */
export function registerPipeline(db: Database, pipeline: Pipeline): Promise<number> {
  const { name, bucket, storeType, pattern } = pipeline;
  async function register(tx: Database): Promise<number> {
    // An insert that meets a conflict would still use up an id.
    const known = await findPipeline(tx, pipeline);
    if (!known) {
      await tx
        .insertInto('reconciler.pipeline')
        .values({ name, bucket, store_type: storeType, pattern: pattern?.name, ...settingsOf(pipeline) })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
    }
    const { id } = known ?? ((await findPipeline(tx, pipeline)) as PipelineState);
    if (pattern) await registerPattern(tx, pattern);
    if (pattern && !known) await inheritFeeds(tx, id, pipeline);
    await startCoverage(tx, id, pipeline, { wasMember: known && known.pattern === pattern?.name });
    return id;
  }
  return db.isTransaction ? register(db) : transaction(db, register);
}

export const updatePipeline = (db: Database, id: number) => db.updateTable('reconciler.pipeline').where('id', '=', id);

const NO_MEMBER = { pattern: null, bucket_deleted_at: null, buckets_error: null };

/** For a pipeline that a pattern may once have made: its bucket is now expected to be there. */
export async function endMembership(db: Database, id: number): Promise<void> {
  await updatePipeline(db, id).set(NO_MEMBER).execute();
}

/** By the names of the settings. */
export type SettingChanges = Record<string, { from: unknown; to: unknown }>;

/** What a turn has found out, beside its settings. */
interface Observed {
  storeType: StoreType;
  /** The kinds that it reconciles. */
  events: Kind[];
  rules: RuleHistory;
  isVersioned: boolean;
}

/**
 * Only the scheduled job does this, so that a command typed with other settings does not change what health means.
 * A setting that is stored for the first time is no change.
 */
export async function publishSettings(
  tx: Database,
  id: number,
  pipeline: Pipeline,
  { storeType, events, rules, isVersioned }: Observed,
): Promise<SettingChanges> {
  const settings = {
    ...settingsOf(pipeline),
    events,
    store_type: storeType,
    sink: sinkName(pipeline.sink),
    date_prefix: pipeline.layout?.template ?? '',
  };
  await declareFeed(tx, id, pipeline);
  await forgetOtherQuery(tx, id, pipeline);
  type Row = Record<string, unknown>;
  const { before, after } = await updatePipeline(tx, id)
    .set(pipeline.pattern ? { pattern: pipeline.pattern.name, bucket_deleted_at: null } : NO_MEMBER)
    .set({ shared_settings: JSON.stringify(sharedSettings(pipeline)) })
    .set({ rules: JSON.stringify(rules), infers_removals: sql`infers_removals OR ${!isVersioned}` })
    .set({ sends_unsubscribed: sql`sends_unsubscribed AND ${rules.state === 'unsubscribed'}` })
    .set({ ...settings, undated_key: sql`CASE WHEN date_prefix = ${settings.date_prefix} THEN undated_key END` })
    .returning([
      sql<Row>`(SELECT to_jsonb(earlier) FROM reconciler.pipeline earlier WHERE id = ${id})`.as('before'),
      sql<Row>`to_jsonb(pipeline)`.as('after'),
    ])
    .executeTakeFirstOrThrow();
  const changed = Object.keys(settings).filter(
    (name) => before[name] !== null && String(before[name]) !== String(after[name]),
  );
  const settingOf = (column: string) => column.replace(/_(.)/g, (_, initial: string) => initial.toUpperCase());
  return Object.fromEntries(changed.map((name) => [settingOf(name), { from: before[name], to: after[name] }]));
}

export async function noteDateMisfit(db: Database, id: number, misfit: DateMisfit | null): Promise<void> {
  await updatePipeline(db, id)
    .set({ undated_key: misfit?.key ?? null, key_offset_minutes: misfit?.offsetMinutes ?? null })
    .execute();
}

export async function noteFilterMismatch(db: Database, id: number, cause: string | null): Promise<void> {
  await updatePipeline(db, id)
    .set({ filter_mismatch: cause })
    .where('filter_mismatch', 'is distinct from', cause)
    .execute();
}

/** For a versioned bucket that was listed whole. It does nothing while a key from before versioning is undecided. */
export async function endInference(db: Database, id: number): Promise<void> {
  await updatePipeline(db, id)
    .set({ infers_removals: false })
    .where(sql<boolean>`NOT EXISTS (SELECT FROM reconciler.live_key WHERE pipeline_id = ${id})`)
    .execute();
}

/** Sets the store type only if the pipeline has none yet. */
export async function noteStoreType(db: Database, id: number, type: StoreType): Promise<void> {
  await updatePipeline(db, id).set({ store_type: type }).where('store_type', 'is', null).execute();
}
