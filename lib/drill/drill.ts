import { createHash, randomBytes } from 'node:crypto';
import { allPipelines } from '../config/load.js';
import { isMemberOf, isPattern } from '../config/patterns.js';
import type { Config, Pipeline } from '../config/pipeline.js';
import {
  type CanaryGap,
  type DrillDetail,
  type DrillTarget,
  dismissCanaryGaps,
  findCanaryGap,
  readDrillTarget,
  saveCheckResult,
} from '../db/check-results.js';
import { type Database, DatabaseFailure, withDatabase } from '../db/database.js';
import { requireSchema } from '../db/migrations.js';
import { liveMembers } from '../db/patterns.js';
import { findPipeline } from '../db/pipelines.js';
import { canaryPlace } from '../model/scope.js';
import { listPages } from '../store/list.js';
import { openStore } from '../store/open-store.js';
import type { Store } from '../store/store.js';
import { textOf } from '../store/xml.js';
import { formatDuration } from '../support/duration.js';
import { describeError, Failure, UsageError } from '../support/errors.js';
import { pause } from '../support/timing.js';

const CONTENT = 'A canary of "bucket-reconciler drill". It holds no data, and is removed when the drill ends.\n';

type Place = NonNullable<ReturnType<typeof canaryPlace>>;

/** The key contains the drill's end time, so that a later drill can distinguish a leftover from a canary in use. */
function canaryKey({ folder, suffix }: Place, endsAt: number): string {
  return `${folder}${Math.ceil(endsAt / 1000)}-${randomBytes(4).toString('hex')}${suffix}`;
}

/** False for any name that is not in the format of `canaryKey`. */
function isLeftover(name: string, now: number): boolean {
  return Number(/^(\d{10})-[\da-f]{8}/.exec(name)?.[1]) * 1000 < now;
}

interface Version {
  key: string;
  versionId: string;
}

async function writeCanary({ http, bucket }: Store, key: string): Promise<Version> {
  const { headers } = await http.request({
    method: 'PUT',
    path: `/${bucket}/${key}`,
    // A bucket with default retention takes no object without a checksum.
    headers: { 'content-md5': createHash('md5').update(CONTENT).digest('base64') },
    body: CONTENT,
    action: 's3:PutObject',
  });
  return { key, versionId: String(headers['x-amz-version-id'] ?? '') };
}

/** In a versioned bucket, this deletes the version itself, so that no delete marker is left. */
async function removeVersion({ http, bucket, versioning }: Store, { key, versionId }: Version): Promise<void> {
  const query = versioning === 'off' ? undefined : { versionId: versionId || 'null' };
  const action = query ? 's3:DeleteObjectVersion' : 's3:DeleteObject';
  await http.request({ method: 'DELETE', path: `/${bucket}/${key}`, query, action });
}

/**
 * Reads the retention, because a refused delete has no distinct error code: it is AccessDenied on AWS, and
 * InvalidRequest on MinIO.
 */
async function isRetained({ http, bucket }: Store, { key, versionId }: Version): Promise<boolean> {
  const query = { retention: '', versionId: versionId || 'null' };
  const { body } = await http.request({
    method: 'GET',
    path: `/${bucket}/${key}`,
    query,
    action: 's3:GetObjectRetention',
    key,
  });
  return Date.parse(textOf(body.toString(), 'RetainUntilDate') ?? '') > http.clock.now();
}

/** Returns false if object lock retains the version. That is the bucket working as intended, so it is not an error. */
async function removeUnlessRetained(store: Store, version: Version): Promise<boolean> {
  try {
    await removeVersion(store, version);
    return true;
  } catch (error) {
    if (await isRetained(store, version).catch(() => false)) return false;
    throw error;
  }
}

/** Every listed version of `ownKey`, and of the canaries that earlier drills left behind. */
async function listFinishedCanaries(store: Store, { folder }: Place, ownKey: string): Promise<Version[]> {
  const isFinished = ({ key }: Version) =>
    key === ownKey || isLeftover(key.slice(folder.length), store.http.clock.now());
  const finished: Version[] = [];
  for await (const { writes } of listPages(store, { prefix: folder })) finished.push(...writes.filter(isFinished));
  return finished;
}

/** True once waiting longer cannot change the verdict. */
function isSettled(gap: CanaryGap | undefined): boolean {
  return gap !== undefined && (!gap.scheduled || (gap.state !== 'open' && gap.state !== 'sent'));
}

function whyUnrepaired({ state, lastError }: CanaryGap, { mode, pauseReason }: DrillTarget): string {
  if (state === 'sent') return 'it was sent, and the consumer did not record it; it must record canaries too';
  if (state !== 'open') return `it ended as ${state}${lastError ? ` (${lastError})` : ''}`;
  if (pauseReason !== null) return `the pipeline is paused (${pauseReason})`;
  if (mode === 'observe') return 'mode is observe, so nothing is sent';
  return lastError ?? 'it still waits to be sent; see "bucket-reconciler status"';
}

/** Null only when a scheduled run found the gap and it was repaired, both within maxInterval of the write. */
export function failureOf(gap: CanaryGap | undefined, target: DrillTarget): string | null {
  const limit = formatDuration(target.maxInterval);
  if (!gap)
    return `no run found the lost event within ${limit}: check that the scheduled job runs, with "bucket-reconciler status"`;
  if (!gap.scheduled) return 'a backfill found the lost event before the scheduled job could: run the drill again';
  if (gap.detectionMs > target.maxInterval)
    return `the lost event was found later than ${limit}: run the scheduled job more often`;
  if (gap.repairMs === null)
    return `the lost event was found, but not repaired within ${limit}: ${whyUnrepaired(gap, target)}`;
  if (gap.repairMs > target.maxInterval) return `the lost event was found in time, but repaired later than ${limit}`;
  return null;
}

const POLL_MS = 500;

export interface DrillReport extends DrillDetail {
  pipeline: string;
  passed: boolean;
  /** What kept the drill from being carried out, stored or cleaned up. */
  error: string | null;
  leftoversRemoved: number;
  /** Canaries that object lock keeps. The first drill after their retention removes them. */
  retained: number;
}

interface DrillOptions {
  signal: AbortSignal;
  onWaiting(report: DrillReport): void;
}

interface Drill extends DrillOptions {
  db: Database;
  pipeline: Pipeline;
  target: DrillTarget;
  report: DrillReport;
}

/** Only polls for the repair. If the drill reconciled by itself, it would pass even with the CronJob suspended. */
async function awaitRepair({ db, target, report, signal }: Drill): Promise<CanaryGap | undefined> {
  const deadline = performance.now() + target.maxInterval;
  for (;;) {
    const last = performance.now() >= deadline;
    const gap = await findCanaryGap(db, target.id, report.key).catch((error) => {
      // A failover of Postgres need not spoil the drill.
      if (last || !(error instanceof DatabaseFailure)) throw error;
      return undefined;
    });
    if (last || isSettled(gap)) return gap;
    await pause(POLL_MS, signal);
    if (signal.aborted) throw new Failure('stopped by a signal; no result was stored');
  }
}

/** No failed step stops the others: a canary under object lock must not keep the older ones in place. */
async function cleanUp({ db, report }: Drill, store: Store, place: Place, written: Version | undefined): Promise<void> {
  let problem: string | undefined;
  const attempt = <T>(step: Promise<T>) =>
    step.catch((error) => {
      problem ??= `the clean-up failed, and the next drill will try again: ${describeError(error)}`;
    });
  const removed = new Set([report.key]);
  const retained = new Set<string>();
  const remove = (version: Version) =>
    attempt(removeUnlessRetained(store, version).then((gone) => (gone ? removed : retained).add(version.key)));
  // Remove our own canary by name, because the drill may have failed precisely because listings omit it.
  if (written) await remove(written);
  for (const version of (await attempt(listFinishedCanaries(store, place, report.key))) ?? []) await remove(version);
  await attempt(dismissCanaryGaps(db, store.bucket, [...removed, ...retained]));
  report.retained = retained.size;
  report.leftoversRemoved = removed.size - 1;
  // If the canary could not be written, the clean-up probably failed for the same reason, so report only the first
  // error.
  if (problem && (written || !report.error)) report.error = report.error ? `${report.error}; ${problem}` : problem;
}

async function writeCanaryAndWait(drill: Drill): Promise<void> {
  const { db, pipeline, target, report } = drill;
  const place = canaryPlace(target, target.rules);
  if (!place)
    throw new Failure('no key for a canary fits both the settings and the bucket\'s rule: check both with "doctor"');
  const store = await openStore(pipeline, (await findPipeline(db, pipeline))?.storeType);
  let written: Version | undefined;
  try {
    report.key = canaryKey(place, store.http.clock.now() + target.maxInterval);
    written = await writeCanary(store, report.key);
    drill.onWaiting(report);
    const gap = await awaitRepair(drill);
    const { pauseReason } = await readDrillTarget(db, target.id);
    report.failure = failureOf(gap, { ...target, pauseReason });
    report.passed = report.failure === null;
    if (gap?.scheduled) Object.assign(report, { detectionMs: gap.detectionMs, repairMs: gap.repairMs });
  } catch (error) {
    report.error = describeError(error);
  }
  await cleanUp(drill, store, place, written);
  store.close();
}

async function drillPipeline(db: Database, pipeline: Pipeline, target: DrillTarget, options: DrillOptions) {
  const report: DrillReport = {
    pipeline: pipeline.name,
    passed: false,
    key: '',
    detectionMs: null,
    repairMs: null,
    maxIntervalMs: target.maxInterval,
    failure: null,
    error: null,
    leftoversRemoved: 0,
    retained: 0,
  };
  const noteError = (error: unknown) => (report.error ??= describeError(error));
  await writeCanaryAndWait({ db, pipeline, target, report, ...options }).catch(noteError);
  const { key, detectionMs, repairMs, maxIntervalMs, passed, failure, error } = report;
  // A drill that could not be carried out is stored as failed, so that it alerts. A drill that a signal stopped is not
  // stored.
  if (passed || failure || !options.signal.aborted) {
    const detail: DrillDetail = {
      key,
      detectionMs,
      repairMs,
      maxIntervalMs,
      failure: passed ? null : (failure ?? error),
    };
    await saveCheckResult(db, { kind: 'drill', pipelineId: target.id, passed, detail }).catch(noteError);
  }
  return report;
}

const neverRun = (name: string) =>
  new UsageError(`pipeline ${name} has never run: start the scheduled job, then run the drill`);

async function targetOf(db: Database, pipeline: Pipeline): Promise<DrillTarget> {
  const known = await findPipeline(db, pipeline);
  if (!known) throw neverRun(pipeline.name);
  return readDrillTarget(db, known.id);
}

/**
 * Drills every configured pipeline at once. It uses the limit and the filter that the scheduled job stored, and not
 * this command's settings.
 */
export function drillAll(config: Config, options: DrillOptions): Promise<DrillReport[]> {
  const configured = allPipelines(config);
  return withDatabase(config, async (db) => {
    await requireSchema(db);
    const members = await liveMembers(db, configured);
    const pipelines = configured.flatMap((each) => {
      const own = members.filter((member) => isMemberOf(member, each));
      if (own.length > 0) return own;
      if (isPattern(each)) throw neverRun(each.name);
      return each;
    });
    const all = await Promise.all(
      pipelines.map(async (pipeline) => ({ pipeline, target: await targetOf(db, pipeline) })),
    );
    const drillable = all.filter(({ target }) => target.events.includes('created'));
    if (drillable.length === 0)
      throw new UsageError('a drill loses a creation, and no pipeline reconciles those: add created to events');
    return Promise.all(drillable.map(({ pipeline, target }) => drillPipeline(db, pipeline, target, options)));
  });
}
