import pg from 'pg';
import type { Postgres } from '../services/postgres.js';
import { readProjectFile } from './files.js';

export const ROLES = ['migrator', 'writer', 'monitor', 'reader', 'recorder'] as const;
export type Role = (typeof ROLES)[number];
export type RoleDatabase = Awaited<ReturnType<typeof createRoleDatabase>>;

const PASSWORD = 'test-role-password';

/**
 * A database whose administrator is no superuser, as on a managed service. Roles belong to the whole server, so the
 * server must be the test file's own.
 */
export async function createRoleDatabase(postgres: Postgres) {
  const db = await postgres.createDatabase();
  await db.query(`
    DO $$ BEGIN CREATE ROLE administrator LOGIN CREATEROLE PASSWORD '${PASSWORD}';
    EXCEPTION WHEN duplicate_object THEN END $$;
    ALTER DATABASE ${db.name} OWNER TO administrator;
    REVOKE CONNECT ON DATABASE ${db.name} FROM PUBLIC`);
  const urlOf = (role: Role | 'administrator') => {
    const username = role === 'administrator' ? role : `reconciler_${role}`;
    return Object.assign(new URL(db.url), { username, password: PASSWORD }).href;
  };
  async function queryAs(role: Role | 'administrator', text: string, values?: unknown[]) {
    const client = new pg.Client(urlOf(role));
    await client.connect();
    return (await client.query(text, values).finally(() => client.end())).rows;
  }
  return {
    ...db,
    urlOf,
    queryAs,
    async installRoles() {
      await queryAs('administrator', readProjectFile('cron/roles.sql'));
      await db.query(ROLES.map((role) => `ALTER ROLE reconciler_${role} PASSWORD '${PASSWORD}'`).join(';'));
    },
  };
}
