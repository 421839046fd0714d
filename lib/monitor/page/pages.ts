import type { Database } from '../../ledger/database.js';
import { readHealth } from '../../ledger/health.js';
import { requireSchema } from '../../ledger/migrate.js';
import { readSnapshot } from '../../ledger/snapshot.js';
import { describeError, UsageError } from '../../support/errors.js';
import type { Answer } from '../../support/http-server.js';
import { log } from '../../support/log.js';
import { html } from './html.js';
import { notice, type Page, pageAnswer } from './layout.js';
import type { Visit } from './visit.js';

const STATEMENT_TIMEOUT_MS = 8000;

/** Pipelines by name: those that the configuration has, and the one that `--pipeline` narrows the pages to. */
export interface Scope {
  configured: string[];
  only: string | undefined;
}

function failurePage(error: unknown): Page {
  const cause = describeError(error);
  if (error instanceof UsageError) {
    const body = html`<h1>Wrong address</h1>${notice('warn', cause)}<p><a href="./">Back to the status</a></p>`;
    return { status: 400, title: 'Wrong address', body };
  }
  log.error({ error: cause }, 'a page could not be read');
  const body = html`<h1 class="bad">Status unknown</h1>
    ${notice('bad', cause)}
    <p>The ledger could not be read, so nothing is known about any pipeline. This page tries again every minute.</p>`;
  return { status: 503, title: 'Status unknown', body, reloads: true };
}

/** A page is read whole or not at all, so a failed query cannot pass for an empty chart. */
export async function answerWithPage(
  pool: Database,
  { configured, only }: Scope,
  query: URLSearchParams,
  render: (visit: Visit) => Promise<Page>,
): Promise<Answer> {
  const page = readSnapshot(pool, STATEMENT_TIMEOUT_MS, async (db) => {
    await requireSchema(db);
    const registered = (await readHealth(db)).filter(({ pipeline }) => pipeline === (only ?? pipeline));
    const unregistered = (only ? [only] : configured).filter(
      (name) => !registered.some(({ pipeline }) => pipeline === name),
    );
    return render({ db, query, registered, unregistered });
  });
  return pageAnswer(await page.catch(failurePage));
}
