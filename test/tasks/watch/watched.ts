import { expect, onTestFinished } from 'vitest';
import { useEngineFixtures } from '../../harness/engine-fixture.js';
import { useTappedMinio } from '../../harness/tapped-minio.js';
import { startWatch, streamProxy } from '../../harness/watching.js';

export const REMOVALS = { events: 'created,removed' };

export const asFlags = (settings) => Object.entries(settings).flatMap(([name, value]) => ['--set', `${name}=${value}`]);

/** Call once in a test file. Gives a function that starts `watch` on a bucket whose events the test delivers or loses. */
export function useWatched(release?: string) {
  const engineFixture = useEngineFixtures();
  const tappedBucket = useTappedMinio(release);

  return async function watched(settings = {}, { versioned = false, before = async (_) => {} } = {}) {
    const bucket = await tappedBucket({ versioned });
    const [made, proxy] = await Promise.all([engineFixture(bucket, settings), streamProxy(bucket.endpoint)]);
    onTestFinished(proxy.stop);
    await before({ ...bucket, ...made });
    async function launch(more = {}) {
      const child = await startWatch(asFlags({ ...made.settings, endpoint: proxy.url, ...more }));
      onTestFinished(() => child.kill());
      await child.connected();
      return child;
    }
    const watch = await launch();
    /** Waits until so many writes in all have been heard and compared. */
    const compared = (heard: number, child = watch) =>
      expect
        .poll(async () => [await child.metric('heard_total'), await child.metric('waiting_events')])
        .toEqual([heard, 0]);
    const states = async () => (await made.gaps()).map(({ key, kind, state }) => `${key} ${kind} ${state}`);
    return {
      ...bucket,
      ...made,
      proxy,
      watch,
      launch,
      compared,
      states,
      /** And until their gaps are sent or closed. */
      async settled(heard: number) {
        await compared(heard);
        await expect.poll(async () => (await made.health()).open_gaps).toBe(0);
      },
    };
  };
}
