import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import { openDatabase } from '../../../lib/db/database.js';
import { migrate } from '../../../lib/db/migrations.js';
import { sha256 } from '../../../lib/support/text.js';
import { startPostgres } from '../../services/postgres.js';
import { temporaryDirectory } from '../../services/process.js';
import { IS_TINY, sized } from '../measure.js';

const HOME = IS_TINY ? temporaryDirectory('views') : join(tmpdir(), 'bucket-reconciler-bench-views');
const STAMP = join(HOME, 'seeded');
/** The queries look back from now, so older data would let them off lightly. */
const FRESH_FOR_MS = 2 * 3_600_000;

const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');

function isSeeded(fingerprint: string): boolean {
  const stamp = statSync(STAMP, { throwIfNoEntry: false });
  return !!stamp && Date.now() - stamp.mtimeMs < FRESH_FOR_MS && readFileSync(STAMP, 'utf8') === fingerprint;
}

/** A Postgres with default memory settings that holds seed.sql. The data is kept, and reused while the SQL is the same. */
export async function seededDatabase() {
  const fingerprint = sha256(read('../../../sql/schema.sql') + read('seed.sql'));
  const seeded = isSeeded(fingerprint);
  if (!seeded) rmSync(HOME, { recursive: true, force: true });
  mkdirSync(HOME, { recursive: true });
  const server = await startPostgres({ keepIn: HOME });
  const db = await openDatabase({ databaseUrl: server.url }, { queryTimeoutMs: 3_600_000 });
  if (!seeded) {
    if (!IS_TINY) console.error(`Seeding about 4 GB in ${HOME}, which takes a few minutes.`);
    await migrate(db);
    await sql.raw(read('seed.sql').replaceAll('$SHRINK', String(sized(1, 1000)))).execute(db);
    await sql`VACUUM ANALYZE`.execute(db);
    writeFileSync(STAMP, fingerprint);
  }
  return { db, url: server.url, stop: () => db.destroy().then(server.stop) };
}
