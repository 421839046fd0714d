import { createHash } from 'node:crypto';
import type { Shard } from '@aws-sdk/client-kinesis';
import { type Pacer, pacer } from '../support/rate.js';

/** A shard takes 1 MB and 1,000 records a second. One second at these rates plus one batch stays under both. */
const BYTES_PER_SECOND = 800_000;
const RECORDS_PER_SECOND = 900;
export const MAX_BATCH_BYTES = 200_000;
export const MAX_BATCH_RECORDS = 100;

const REFRESH_EVERY_MS = 60_000;
const REFRESH_AT_MOST_EVERY_MS = 1000;

interface Lane {
  id: string | undefined;
  lastHash: bigint;
  /** In seconds of the shard's capacity. */
  pace: Pacer;
}

/** Keeps each shard under its write limit. While the shards are unknown, the stream counts as one. */
export class ShardPacer {
  private lanes: Lane[] = [];
  private readonly unknown = pacer(1);
  private refreshedAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly listOpenShards: () => Promise<Shard[]>) {}

  async wait(records: { partitionKey: string; bytes: number }[], signal: AbortSignal): Promise<void> {
    const load = new Map<Pacer, number>();
    for (const { partitionKey, bytes } of records) {
      const hash = BigInt(`0x${createHash('md5').update(partitionKey).digest('hex')}`);
      const pace = this.lanes.find(({ lastHash }) => hash <= lastHash)?.pace ?? this.unknown;
      load.set(pace, (load.get(pace) ?? 0) + Math.max(bytes / BYTES_PER_SECOND, 1 / RECORDS_PER_SECOND));
    }
    await Promise.all([...load].map(([pace, seconds]) => pace(seconds, signal)));
  }

  /** Takes the shards that a reply named: a new one means that the stream has changed. No send waits for the answer. */
  notice(shardIds: string[]): void {
    const changed = shardIds.some((id) => !this.lanes.some((lane) => lane.id === id));
    if (performance.now() - this.refreshedAt < (changed ? REFRESH_AT_MOST_EVERY_MS : REFRESH_EVERY_MS)) return;
    this.refreshedAt = performance.now();
    this.refresh().catch(() => {
      // Sending needs no description, so the old limits stand, and a missing permission is not asked about each second.
      this.refreshedAt = performance.now() + REFRESH_EVERY_MS;
    });
  }

  private async refresh(): Promise<void> {
    this.lanes = (await this.listOpenShards())
      .map(({ ShardId: id, HashKeyRange }) => ({
        id,
        lastHash: BigInt(HashKeyRange?.EndingHashKey ?? 0),
        pace: this.lanes.find((lane) => lane.id === id)?.pace ?? pacer(1),
      }))
      .sort((a, b) => (a.lastHash < b.lastHash ? -1 : 1));
  }
}
