import type { Config } from '../../config/settings.js';
import type { Database } from '../../ledger/database.js';
import { missingRights, readServerFacts, type ServerFacts } from '../../ledger/diagnostics.js';
import { hasSchema, requireSchema } from '../../ledger/migrate.js';
import { describeError } from '../../support/errors.js';
import { type Check, check, failed, untested } from './check.js';

export interface DatabaseReport {
  checks: Check[];
  /** Undefined when it is out of reach. */
  facts?: ServerFacts;
  /** Undefined unless its schema can be used. */
  db?: Database;
}

const RIGHTS = 'database rights';
const RIGHTS_SHOWN = 4;

export const databaseIsDown = (error: unknown): DatabaseReport => ({
  checks: [failed('database')(error), ...untested(['schema', RIGHTS], 'the database')],
});

async function checkRights(db: Database, { role, readOnly }: ServerFacts): Promise<Check> {
  if (readOnly) return check(RIGHTS, 'fail', 'the session is read-only: point DATABASE_URL at the primary');
  const missing = await missingRights(db);
  if (missing.length === 0) return check(RIGHTS, 'pass', `${role} may read and write all that a run does`);
  const more = missing.length > RIGHTS_SHOWN ? ` and ${missing.length - RIGHTS_SHOWN} more` : '';
  const lacking = missing.slice(0, RIGHTS_SHOWN).join(', ') + more;
  return check(RIGHTS, 'fail', `${role} lacks ${lacking}: connect as the job's role, or apply cron/roles.sql`);
}

/** An empty database is no failure if the first run may set it up. */
async function schemaProblem(db: Database, { migrate }: Config, facts: ServerFacts, error: unknown): Promise<Check> {
  const empty = !(await hasSchema(db).catch(() => true));
  const mendsItself = empty && migrate && facts.mayCreateSchema && !facts.readOnly;
  if (!mendsItself) return failed('schema')(error);
  return check('schema', 'warn', `${describeError(error)}; the first run would also create it`);
}

export async function checkDatabase(db: Database, config: Config): Promise<DatabaseReport> {
  const facts = await readServerFacts(db);
  const connected = check('database', 'pass', `Postgres ${facts.version}, as ${facts.role}`);
  try {
    await requireSchema(db);
  } catch (error) {
    return {
      facts,
      checks: [connected, await schemaProblem(db, config, facts, error), ...untested([RIGHTS], 'the schema')],
    };
  }
  return { facts, db, checks: [connected, check('schema', 'pass', 'up to date'), await checkRights(db, facts)] };
}
