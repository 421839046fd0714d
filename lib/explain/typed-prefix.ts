import type { Database } from '../db/database.js';
import { countGaps } from '../db/reports/gap-search.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { splitLocation } from './key-spelling.js';

/**
 * What a user means by the prefix of some gaps, and the pipelines that it applies to. It may be typed as `s3://bucket/rep/`,
 * `/rep/` or `rep/*`. A key can really be spelt so, and therefore the text stands if any gap has it.
 */
export async function readTypedPrefix(db: Database, typed: string, all: PipelineHealth[]) {
  const { key: text, pipelines } = splitLocation(typed, all);
  const bare = text.replace(/^\.?\/+/, '').replace(/\*+$/, '');
  if (bare === text) return { prefix: text, pipelines };
  const names = pipelines.map(({ pipeline }) => pipeline);
  if ((await countGaps(db, { prefix: text, pipelines: names }, 1)) > 0) return { prefix: text, pipelines };
  return { prefix: bare, pipelines };
}
