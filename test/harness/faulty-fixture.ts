import pLimit from 'p-limit';
import { onTestFinished } from 'vitest';
import { sharedMinio } from '../services/minio.js';
import { type Settings, useEngineFixtures } from './engine-fixture.js';
import { faultyStore } from './store-faults.js';
import { nextMillisecond } from './tapped-minio.js';

export const keyIn = (body: string) => decodeURIComponent(JSON.parse(body).Records[0].s3.object.key);

/** Call once in a test file. Gives a function that makes a pipeline on real MinIO, all of whose events are lost. */
export function useFaultyFixtures() {
  const engineFixture = useEngineFixtures();
  return async function faultyFixture(settings: Settings = {}, { store = sharedMinio(), versioned = false } = {}) {
    const [bucket, front] = await Promise.all([
      store.createBucket(undefined, { versioned }),
      faultyStore(store.endpoint),
    ]);
    onTestFinished(front.stop);
    const made = await engineFixture({ ...store, endpoint: front.url, bucket }, settings);
    const accepted: string[] = [];
    /** `answer` may give the sink's answer for a key. Otherwise the message is accepted. */
    const meddleWithSink = (answer?: (key: string) => { status: number } | 'hang' | undefined) =>
      made.sink.behave(({ body }) => {
        const reply = answer?.(keyIn(body));
        if (!reply) accepted.push(keyIn(body));
        return reply ?? {};
      });
    meddleWithSink();
    return {
      ...made,
      store,
      accepted,
      calls: front.calls,
      meddle: front.meddle,
      meddleWithSink,
      async put(...keys: string[]) {
        await pLimit(8).map(keys, (key) => store.client.putObject(bucket, key, 'x'));
        await nextMillisecond();
      },
      /** A turn that is told to stop once `hasGoneFarEnough` holds, as at a deadline. */
      async turnUntil(hasGoneFarEnough: () => unknown, more: Settings = {}) {
        const deadline = new AbortController();
        const watch = setInterval(async () => (await hasGoneFarEnough()) && deadline.abort(), 20);
        return made.tryRun(more, { signal: deadline.signal }).finally(() => clearInterval(watch));
      },
    };
  };
}
