import { setMaxListeners } from 'node:events';
import type { Config, Pipeline } from '../../config/settings.js';
import type { Database } from '../../db/database.js';
import { acquireLease, awaitLease, fenced, holding, type Lease, LeaseLost } from '../../db/leases.js';
import { type Checkpoint, readStreamHealth, saveCheckpoint, syncShards } from '../../db/stream-checkpoints.js';
import { filtersOverlap } from '../../model/filter.js';
import { describeError, UsageError } from '../../support/errors.js';
import { log } from '../../support/log.js';
import { pause } from '../../support/timing.js';
import { keepingRegistered, routeMessage } from '../route.js';
import { recordRouted } from './record-file.js';
import type { StreamSource } from './stream-source.js';

const DESCRIBE_EVERY_MS = 10_000;
const DESCRIBE_AT_MOST_EVERY_MS = 1000;
const IDLE_CHECKPOINT_EVERY_MS = 5000;
const REPORT_EVERY_MS = 60_000;

/** A record cannot say which pipeline it is for, so an event that fits two could only be skipped, in silence. */
export function refuseOverlap(pipelines: readonly Pipeline[]): void {
  for (const [index, a] of pipelines.entries()) {
    const b = pipelines.slice(index + 1).find((other) => overlap(a, other));
    if (b) throw new UsageError(`pipelines ${a.name} and ${b.name} take the same keys: choose one with --pipeline`);
  }
}

function overlap(a: Pipeline, b: Pipeline): boolean {
  return a.bucket === b.bucket && filtersOverlap(a, b);
}

/** Reads a stream's events into the ledger, one process at a time. */
export class StreamRecorder {
  private readonly totals = { recorded: 0, skipped: 0 };
  private readonly stream: string;
  private readonly pipelines: string[];
  /** The shards being read. The ledger needs no order, so a child does not wait for its parent. */
  private readonly reading = new Map<string, Promise<void>>();
  private shardsStop = new AbortController();
  private wake = new AbortController();
  private incarnation: string | undefined;
  private reportedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly db: Database,
    private readonly config: Config,
    private readonly source: StreamSource,
    private readonly stop: AbortSignal,
  ) {
    this.stream = source.streamName;
    this.pipelines = config.pipelines.map(({ name }) => name).sort();
    stop.addEventListener('abort', () => this.wake.abort());
  }

  /** Runs until stopped. Only a failure of the first request is thrown: after it, the lag tells of trouble. */
  async run(leaseMs: number) {
    const { db, stop } = this;
    await this.source.describe(stop).catch((error) => stop.aborted || Promise.reject(error));
    const name = `stream:${this.pipelines.join(',')}:${this.stream}`;
    while (!stop.aborted) {
      try {
        let lease = await keepingRegistered(db, this.config, () => acquireLease(db, name, leaseMs));
        if (!lease) log.info({ stream: this.stream }, 'another process reads this stream; standing by');
        lease ??= await awaitLease(db, name, leaseMs, stop);
        if (lease) await holding(db, lease, () => this.lead(lease));
      } catch (error) {
        await this.recover(error);
      }
    }
    return this.totals;
  }

  /** Looks at the stream from time to time, and whenever a shard ends or fails. Throws when the lease is lost. */
  private async lead(lease: Lease): Promise<void> {
    log.info({ stream: this.stream }, 'reading');
    try {
      while (!this.stop.aborted) {
        this.wake = new AbortController();
        try {
          await this.followShards(lease);
          await pause(DESCRIBE_AT_MOST_EVERY_MS, this.stop);
          await pause(DESCRIBE_EVERY_MS - DESCRIBE_AT_MOST_EVERY_MS, this.wake.signal);
        } catch (error) {
          if (error instanceof LeaseLost) throw error;
          await this.recover(error);
        }
      }
    } finally {
      await this.stopShards();
    }
  }

  private async followShards(lease: Lease): Promise<void> {
    const { stream, pipelines } = this;
    const described = await this.source.describe(this.stop);
    if (described.incarnation !== this.incarnation) await this.stopShards();
    this.incarnation = described.incarnation;

    // The checkpoint of a shard that ends during the next transaction would be stale.
    const busy = new Set(this.reading.keys());
    const { checkpoints, expired, recreated } = await keepingRegistered(this.db, this.config, () =>
      fenced(this.db, lease, (tx) => syncShards(tx, { stream, pipelines, ...described })),
    );
    if (recreated) log.warn({ stream }, 'the stream was recreated: reading starts over');
    if (expired) {
      log.error({ stream }, 'records may have expired unread: their events will be sent again as gaps');
      await this.stopShards();
      busy.clear();
    }
    for (const checkpoint of checkpoints) if (!busy.has(checkpoint.shardId)) this.startShard(lease, checkpoint);

    if (performance.now() - this.reportedAt < REPORT_EVERY_MS) return;
    this.reportedAt = performance.now();
    const lagMs = (await readStreamHealth(this.db)).find((health) => health.stream === stream)?.lagMs;
    log.info({ stream, lagMs, shards: checkpoints.length, ...this.totals }, 'progress');
  }

  /** A shard that fails is started again from its checkpoint, after the next look at the stream. */
  private startShard(lease: Lease, checkpoint: Checkpoint): void {
    const { signal } = this.shardsStop;
    const { shardId } = checkpoint;
    const done = this.readShard(lease, checkpoint, signal)
      .catch((error) => {
        if (!signal.aborted) log.error({ shardId, error: describeError(error) }, 'a shard is failing; trying again');
      })
      .finally(() => {
        this.reading.delete(shardId);
        if (!signal.aborted) this.wake.abort();
      });
    this.reading.set(shardId, done);
  }

  private async readShard(lease: Lease, checkpoint: Checkpoint, signal: AbortSignal): Promise<void> {
    const { db, config } = this;
    let savedAt = Number.NEGATIVE_INFINITY;
    for await (const page of this.source.pages(checkpoint.shardId, checkpoint.sequenceNumber ?? undefined, signal)) {
      if (page.records.length === 0 && !page.last && performance.now() - savedAt < IDLE_CHECKPOINT_EVERY_MS) continue;
      const routed = page.records.map(
        (data) => routeMessage(Buffer.from(data).toString(), config.pipelines, 'record').routed,
      );
      const recorded = await keepingRegistered(db, config, () =>
        fenced(db, lease, async (tx) => {
          await saveCheckpoint(tx, checkpoint, page);
          return recordRouted(tx, routed.flat());
        }),
      );
      savedAt = performance.now();
      this.totals.recorded += recorded;
      this.totals.skipped += routed.filter(({ length }) => length === 0).length;
    }
  }

  private async stopShards(): Promise<void> {
    this.shardsStop.abort();
    await Promise.all(this.reading.values());
    this.shardsStop = new AbortController();
    setMaxListeners(0, this.shardsStop.signal);
  }

  private async recover(error: unknown): Promise<void> {
    if (!this.stop.aborted) log.error({ error: describeError(error) }, 'reading is held up; trying again');
    await pause(DESCRIBE_AT_MOST_EVERY_MS, this.stop);
  }
}
