import { afterAll, beforeAll, expect, test } from 'vitest';
import { createRoleDatabase } from '../../deploy/roles.js';
import { findProgram } from '../../services/programs.js';
import { BUCKET, type Fixture, keysOf, startFixture } from './fixture.js';
import { exampleWith, readersShell } from './manual.js';

let fixture: Fixture;
let shell: ReturnType<typeof readersShell>;

const example = (text: string) => exampleWith('docs/operations.md', text);
const on = (db: Fixture['db']) => ({ ADMIN_URL: db.urlOf('administrator'), DATABASE_URL: db.urlOf('writer') });
const reconcile = async (db: Fixture['db']) =>
  JSON.parse(await shell.run('bucket-reconciler reconcile --json', on(db))).pipelines[0];

beforeAll(async () => {
  fixture = await startFixture();
  shell = readersShell([await findProgram('postgres')], {
    ...keysOf('store-read'),
    S3_ENDPOINT: fixture.store.endpoint,
    S3_BUCKET: BUCKET,
    QUEUE_URL: fixture.queue.url,
    RECONCILER_GRACE: '0s',
    RECONCILER_MIGRATE: 'false',
  });
});
afterAll(() => fixture.stop());

test('after a restore, what came since the backup is sent again, unless it is taken as delivered', async () => {
  await shell.run('bucket-reconciler migrate', { DATABASE_URL: fixture.db.urlOf('migrator') });
  await fixture.put('before');
  expect(await reconcile(fixture.db)).toMatchObject({ sent: 1 });
  const BACKUP_TIME = new Date().toISOString();
  await shell.run(example('pg_dump'), on(fixture.db));
  await fixture.put('since');
  expect(await reconcile(fixture.db)).toMatchObject({ sent: 1 });

  const restored = await createRoleDatabase(fixture.postgres);
  await shell.run(example('pg_restore'), on(restored));
  const wouldSend = (await shell.run(example('reconcile --dry-run'), on(restored))).match(/would send .*/g);
  expect(wouldSend).toEqual(['would send since']);

  const RESTORE_TIME = new Date().toISOString();
  await fixture.put('lost afterwards');
  await shell.run(example('baseline --from'), { ...on(restored), BACKUP_TIME, RESTORE_TIME });
  await reconcile(restored);
  expect(await fixture.queue.keys()).toEqual(['before', 'since', 'lost afterwards']);
  expect(await restored.queryAs('reader', 'SELECT healthy FROM reconciler.pipelines')).toEqual([{ healthy: true }]);
});
