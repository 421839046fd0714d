import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { ID_MAKERS } from '../harness/timed-keys.js';
import { startGarage } from '../services/garage.js';

const faultyFixture = useFaultyFixtures();

test('Garage is recognised and listed in ranges, and each key is sent once', async () => {
  const store = await startGarage();
  onTestFinished(store.stop);
  const { bucket, run, query, calls, sentKeys } = await faultyFixture({ feed: 'none' }, { store });
  await run();
  const keys = ['a', 'a b', 'a.b', 'é', '😀', '\uffee'].flatMap((folder) => numbered(400, `${folder}/`));
  await pLimit(8).map(keys, (key) => store.client.putObject(bucket, key, 'x'));
  await run();
  calls.length = 0;
  expect(await run()).toMatchObject({ listed: keys.length, sent: 0 });
  expect(sentKeys().sort()).toEqual(keys.sort());
  expect(calls.filter((call) => call.query?.has('start-after')).length).toBeGreaterThan(0);
  expect(await query('SELECT store_type FROM reconciler.pipeline WHERE name = $1')).toEqual([{ store_type: 'garage' }]);

  const byId = await faultyFixture({ feed: 'none', prefix: 't/*/{ulid}' }, { store });
  await byId.put(`t/a/${ID_MAKERS.ulid(Date.now() - 86_400_000)}`);
  await byId.run();
  await byId.put(`t/a b/${ID_MAKERS.ulid(Date.now())}`);
  expect(await byId.run()).toMatchObject({ full: false, listed: 1, sent: 1 });
});
