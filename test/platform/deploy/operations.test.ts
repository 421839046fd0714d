import { afterAll, beforeAll, expect, test } from 'vitest';
import { createRoleDatabase } from '../../deploy/roles.js';
import { findProgram } from '../../services/programs.js';
import { exampleWith, readersShell } from './manual.js';
import { BUCKET, keysOf, type Site, startSite } from './site.js';

let site: Site;
let shell: ReturnType<typeof readersShell>;

const example = (text: string) => exampleWith('docs/operations.md', text);
const on = (db: Site['db']) => ({ ADMIN_URL: db.urlOf('administrator'), DATABASE_URL: db.urlOf('writer') });
const reconcile = async (db: Site['db']) =>
  JSON.parse(await shell.run('bucket-reconciler reconcile --json', on(db))).pipelines[0];

beforeAll(async () => {
  site = await startSite();
  shell = readersShell([await findProgram('postgres')], {
    ...keysOf('store-read'),
    S3_ENDPOINT: site.store.endpoint,
    S3_BUCKET: BUCKET,
    QUEUE_URL: site.queue.url,
    RECONCILER_GRACE: '0s',
    RECONCILER_MIGRATE: 'false',
  });
});
afterAll(() => site.stop());

test('after a restore, what came since the backup is sent again, unless it is taken as delivered', async () => {
  await shell.run('bucket-reconciler migrate', { DATABASE_URL: site.db.urlOf('migrator') });
  await site.put('before');
  expect(await reconcile(site.db)).toMatchObject({ sent: 1 });
  const BACKUP_TIME = new Date().toISOString();
  await shell.run(example('pg_dump'), on(site.db));
  await site.put('since');
  expect(await reconcile(site.db)).toMatchObject({ sent: 1 });

  const restored = await createRoleDatabase(site.postgres);
  await shell.run(example('pg_restore'), on(restored));
  const wouldSend = (await shell.run(example('reconcile --dry-run'), on(restored))).match(/would send .*/g);
  expect(wouldSend).toEqual(['would send since']);

  const RESTORE_TIME = new Date().toISOString();
  await site.put('lost afterwards');
  await shell.run(example('baseline --from'), { ...on(restored), BACKUP_TIME, RESTORE_TIME });
  await reconcile(restored);
  expect(await site.queue.keys()).toEqual(['before', 'since', 'lost afterwards']);
  expect(await restored.queryAs('reader', 'SELECT healthy FROM reconciler.pipelines')).toEqual([{ healthy: true }]);
});
