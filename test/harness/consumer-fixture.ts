import { expect, onTestFinished } from 'vitest';
import { setPaused } from '../../lib/db/brakes.js';
import { useEngineFixtures } from './engine-fixture.js';
import { stateAfter, stateOnArrival } from './ordering-consumer.js';
import { faultyStore, storeError } from './store-faults.js';
import { useTappedMinio } from './tapped-minio.js';

export const EMPTY = { body: '<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>' };
export const NOT_FOUND = storeError(404, 'NoSuchKey');
export const etagOf = (record) => record.s3.object.eTag;

/** Pipelines with removals, behind a proxy that can lie, and with a consumer that remembers all that it heard. */
export function useConsumerFixtures() {
  const engineFixture = useEngineFixtures();
  const tappedBucket = useTappedMinio();
  return async function setUp(keys: string[], settings = {}) {
    const source = await tappedBucket();
    const front = await faultyStore(source.endpoint);
    onTestFinished(front.stop);
    const made = await engineFixture({ ...source, endpoint: front.url }, { events: 'created,removed', ...settings });
    /** All that reached the consumer, in that order. */
    const heard = [];
    const accept = ({ body }) => heard.push(...JSON.parse(body).Records) && {};
    made.sink.behave(accept);
    async function hear(...records) {
      heard.push(...records);
      for (const record of records) await made.deliver(record);
    }
    for (const key of keys) await hear(await source.put(key));
    return {
      ...source,
      ...made,
      heard,
      hear,
      accept,
      meddle: front.meddle,
      /** As a store does that has lost sight of its objects. */
      denyAll: (health?) =>
        front.meddle(({ key, query, isHealthCheck }) => {
          if (isHealthCheck) return health;
          return query ? EMPTY : key ? NOT_FOUND : undefined;
        }),
      async runTwice(more = {}) {
        await made.run(more);
        return made.tryRun(more);
      },
      expectBothConsumersToHave(state) {
        expect(stateAfter(heard)).toEqual(state);
        expect(stateOnArrival(heard)).toEqual(state);
      },
      resume: () => setPaused(made.db, made.pipelineId, false, { actor: 'test' }),
      dismiss: () =>
        made.query(`UPDATE reconciler.gap SET state = 'dismissed', closed_at = now()
        WHERE state = 'open' AND pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`),
    };
  };
}
