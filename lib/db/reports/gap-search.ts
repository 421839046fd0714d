import { sql } from 'kysely';
import { type GapOrigin, type GapState, UNFINISHED, type Withheld } from '../../model/gap-states.js';
import type { Kind } from '../../model/types.js';
import type { Database } from '../database.js';
import { COUNT, hasPrefix, isAnyOf, stateIn, timestamp } from '../fragments.js';
import { type Counted, countedIds } from './losses.js';

const PAGE_SIZE = 2000;
const END_OF_TIME = Date.UTC(9999, 0);

/** An absent part lets every gap through. */
export interface GapFilter {
  pipelines?: readonly string[] | undefined;
  ids?: readonly number[] | undefined;
  states?: readonly GapState[] | undefined;
  /** Text, never a pattern. */
  prefix?: string | undefined;
  /** Writes in [from, to). */
  from?: number | undefined;
  to?: number | undefined;
  breached?: boolean | undefined;
  withheld?: Withheld | undefined;
  /** Only the gaps behind a figure. It needs `pipelines`. */
  counted?: Counted | undefined;
}

/** A row of the view `gaps`. */
export interface GapRow {
  id: number;
  pipeline: string;
  bucket: string;
  key: string;
  versionId: string;
  kind: Kind;
  etag: string;
  state: GapState;
  origin: GapOrigin;
  writtenAt: Date;
  detectedAt: Date;
  closedAt: Date | null;
  originalSeenAt: Date | null;
  attempts: number;
  lastError: string | null;
  reason: string | null;
  detectionLatencySeconds: number;
  latencyIsBound: boolean;
  maxIntervalSeconds: number;
  breached: boolean;
  foundBy: 'reconcile' | 'backfill' | 'watch';
  withheld: Withheld | null;
  /** Under `feed: none` no event was due from the store, so it is no loss. */
  isAnnouncement: boolean;
}

export function matchingGaps(db: Database, filter: GapFilter) {
  const { pipelines, ids, states, prefix, from, to, breached, withheld, counted } = filter;
  let gaps = db.selectFrom('reconciler.gaps');
  if (pipelines) gaps = gaps.where(sql<boolean>`pipeline = ANY (${pipelines}::text[])`);
  if (ids) gaps = gaps.where(isAnyOf('id', ids));
  if (states) gaps = gaps.where(sql<boolean>`state = ANY (${states}::text[])`);
  if (withheld) gaps = gaps.where(stateIn('state', UNFINISHED)).where('withheld', '=', withheld);
  if (prefix) gaps = gaps.where(hasPrefix('key', prefix));
  if (breached) gaps = gaps.where('breached', '=', true);
  if (counted)
    return gaps.where('id', 'in', countedIds(counted, pipelines ?? [], { from: from ?? 0, to: to ?? END_OF_TIME }));
  if (from !== undefined) gaps = gaps.where('written_at', '>=', timestamp(from));
  return to === undefined ? gaps : gaps.where('written_at', '<', timestamp(to));
}

/** One page, the last found first. For the next page, pass the id of this one's last row as `before`. */
export function searchGaps(
  db: Database,
  filter: GapFilter,
  { before, least = 0, limit }: { before?: number | undefined; least?: number; limit: number },
): Promise<GapRow[]> {
  const gaps = matchingGaps(db, filter).where('id', '>=', least);
  // For a period, this keeps Postgres from walking back through all gaps by id, and so makes it use the index of times.
  const order = filter.from !== undefined && filter.to !== undefined ? sql`id + 0` : sql`id`;
  // In the order of the fields in JSON.
  return (before === undefined ? gaps : gaps.where('id', '<', before))
    .select(['id', 'pipeline', 'bucket', 'key', 'version_id as versionId', 'kind', 'etag', 'state', 'origin'])
    .select(['written_at as writtenAt', 'detected_at as detectedAt', 'closed_at as closedAt'])
    .select(['original_seen_at as originalSeenAt', 'attempts', 'last_error as lastError', 'reason'])
    .select([
      sql<number>`date_part('epoch', detection_latency)`.as('detectionLatencySeconds'),
      'latency_is_bound as latencyIsBound',
      sql<number>`date_part('epoch', max_interval)`.as('maxIntervalSeconds'),
      'breached',
      'found_by as foundBy',
      'withheld',
      'is_announcement as isAnnouncement',
    ])
    .orderBy(order, 'desc')
    .limit(limit)
    .execute();
}

/**
 * Up to `most` gaps, the last found first. After a full page it pages by spans of ids, because the planner may read
 * every match to fill one page, which would take quadratic time overall.
 */
export async function* streamGaps(db: Database, filter: GapFilter, most: number): AsyncGenerator<GapRow[]> {
  const first = await searchGaps(db, filter, { limit: Math.min(most, PAGE_SIZE) });
  if (first.length > 0) yield first;
  let before = first.length === PAGE_SIZE ? first.at(-1)?.id : undefined;
  for (let left = most - first.length; before !== undefined && left > 0; ) {
    const least = before - PAGE_SIZE;
    const page = await searchGaps(db, filter, { before, least, limit: Math.min(left, PAGE_SIZE) });
    if (page.length > 0) yield page;
    left -= page.length;
    const earlier = db
      .selectFrom('reconciler.gaps')
      .select('id')
      .where('id', '<', least)
      .orderBy('id', 'desc')
      .limit(1);
    const next = await earlier.executeTakeFirst();
    before = next && next.id + 1;
  }
}

/** Stops at `most`. */
export async function countGaps(db: Database, filter: GapFilter, most?: number): Promise<number> {
  const gaps = matchingGaps(db, filter)
    .select('id')
    .limit(most ?? null);
  return (await db.selectFrom(gaps.as('counted')).select(COUNT).executeTakeFirstOrThrow()).count;
}
