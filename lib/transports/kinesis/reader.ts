import type { KinesisSettings } from '../../config/sinks.js';
import type { Checkpoint, Checkpoints } from '../../db/stream-checkpoints.js';
import { log } from '../../support/log.js';
import { allOf, type Reader, type Reading, type Take } from '../reader.js';
import { connectShards, type Page } from './shards.js';

const DESCRIBE_EVERY_MS = 10_000;
const IDLE_CHECKPOINT_EVERY_MS = 5000;
const USUAL_SHARE = 0.5;

interface Shard {
  checkpoint: Checkpoint;
  pages: AsyncGenerator<Page, void>;
  savedAt: number;
}

/** A stream keeps no position for its readers, so each shard's checkpoint is in Postgres. */
export async function streamReader(settings: KinesisSettings, reading: Reading): Promise<Reader> {
  const { signal, flag = 'streamName', share = USUAL_SHARE } = reading;
  const stream = settings.streamName;
  const source = await connectShards(settings, flag, share);
  /** The shards still to be read. The ledger needs no order, so a child shard does not wait for its parent. */
  let shards = new Map<string, Shard>();
  let describedAt = -Infinity;

  async function describe(checkpoints: Checkpoints): Promise<void> {
    const { unfinished, expired, recreated } = await checkpoints.sync(await source.describe(signal));
    if (recreated) log.warn({ stream }, 'the stream was recreated: reading starts over');
    if (expired) log.error({ stream }, 'records may have expired unread: their events will be sent again as gaps');
    if (recreated || expired) shards.clear();
    const start = (checkpoint: Checkpoint): Shard => {
      const pages = source.pages(checkpoint.shardId, checkpoint.sequenceNumber ?? undefined, signal);
      return { checkpoint, pages, savedAt: -Infinity };
    };
    shards = new Map(unfinished.map((each) => [each.shardId, shards.get(each.shardId) ?? start(each)]));
    describedAt = performance.now();
  }

  async function read(shard: Shard, take: Take, checkpoints: Checkpoints, began: number): Promise<void> {
    for (let next = await shard.pages.next(); !next.done; next = await shard.pages.next()) {
      const page = next.value;
      const hasCaughtUp = page.behindMs <= performance.now() - began;
      if (page.records.length > 0) await take(page.records);
      if (page.records.length > 0 || page.last || performance.now() - shard.savedAt >= IDLE_CHECKPOINT_EVERY_MS) {
        await checkpoints.save(shard.checkpoint, page);
        shard.savedAt = performance.now();
      }
      // The shard has ended, so describe the stream again to find its child shards.
      if (page.last) describedAt = -Infinity;
      if (page.last || hasCaughtUp) return;
    }
  }

  return {
    async catchUp(take, { checkpoints }) {
      const began = performance.now();
      do {
        if (performance.now() - describedAt >= DESCRIBE_EVERY_MS) await describe(checkpoints);
        await allOf([...shards.values()].map((shard) => read(shard, take, checkpoints, began)));
      } while (describedAt === -Infinity);
    },
    inspect: () => source.describe(signal),
    close: source.close,
  };
}
