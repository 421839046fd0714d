import { onTestFinished } from 'vitest';
import { run } from '../services/binary.js';
import type { Rule } from '../services/minio.js';
import { type Settings, useEngineFixtures } from './engine-fixture.js';
import { faultyStore } from './store-faults.js';
import { nextMillisecond, useTappedMinio } from './tapped-minio.js';

interface Options {
  /** By default one for all creations and removals. */
  rules?: Rule[];
  /** Keys that are written before the pipeline is registered. */
  older?: string[];
  versioned?: boolean;
}

export const dated = (time: number | string) => ({ 'X-Minio-Source-Mtime': new Date(time).toISOString() });

/** Pipelines as a new user has them: on a bucket with real rules, and with a ledger that has had no event yet. */
export function useSubscribedBuckets() {
  const engineFixture = useEngineFixtures({ fed: false });
  const tappedBucket = useTappedMinio();
  return async function setUp(settings: Settings = {}, { rules, older = [], versioned }: Options = {}) {
    const source = await tappedBucket({ versioned });
    /** A write whose event, if the rule announces it, reaches nobody. */
    async function lose(...keys: (string | Record<string, string>)[]) {
      const headers = keys.find((each) => typeof each !== 'string') ?? {};
      for (const key of keys) if (typeof key === 'string') await source.putExactly(key, 'x', headers);
      await nextMillisecond();
    }
    if (rules) await source.setRules(rules);
    await lose(...older);
    const front = await faultyStore(source.endpoint);
    onTestFinished(front.stop);
    const made = await engineFixture({ ...source, endpoint: front.url }, settings);
    return {
      ...source,
      ...made,
      lose,
      meddle: front.meddle,
      calls: front.calls,
      sentKeys: () => made.sentKeys().sort(),
      /** The real binary, with the pipeline's settings and `more`. */
      cli(line: string, more: Settings = {}) {
        const sets = Object.entries({ ...made.settings, ...more }).flatMap(([name, value]) => [
          '--set',
          `${name}=${value}`,
        ]);
        return run([...line.split(' '), ...sets]);
      },
      problems: async () => (await made.health()).problems,
    };
  };
}
