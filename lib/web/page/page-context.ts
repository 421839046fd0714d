import type { Config } from '../../config/pipeline.js';
import { type Database, readSnapshot } from '../../db/database.js';
import type { PipelineHealth } from '../../db/reports/health.js';
import { canBeKey, MAX_KEY_BYTES } from '../../model/keys.js';
import { readStatus, type Status } from '../../status/status.js';
import { describeError, Failure, problemOf, UsageError } from '../../support/errors.js';
import type { Answer } from '../../support/http-server.js';
import { log } from '../../support/log.js';
import { describeProblem } from '../../support/problem-text.js';
import type { FormatCommand } from '../../support/text.js';
import { someNames } from '../../support/text.js';
import { escapedKey, type Html, html, unescapeKey } from './html.js';
import { notice, type Page, pageAnswer } from './layout.js';

/** The inputs for rendering one page. */
export interface PageContext {
  db: Database;
  config: Config;
  query: URLSearchParams;
  status: Status;
  /** The pipelines in `status` that the database knows. */
  registered: PipelineHealth[];
  formatCommand: FormatCommand;
}

export const namesOf = (pipelines: PipelineHealth[]) => pipelines.map(({ pipeline }) => pipeline);

/**
 * Reads a query parameter that must be one of `choices`. Undefined if it is absent, or empty as in a blank form field.
 */
export function choiceOf<T extends string>({ query }: PageContext, name: string, choices: readonly T[]): T | undefined {
  const given = query.get(name);
  const choice = choices.find((each) => each === given);
  if (!given || choice) return choice;
  throw new UsageError(
    `no ${name} is named ${given}${choices.length > 0 ? `: choose one of ${someNames(choices)}` : ''}`,
  );
}

/** The pipeline that the URL names, or else all pipelines. */
export function chosenPipelines(context: PageContext): PipelineHealth[] {
  const name = choiceOf(context, 'pipeline', namesOf(context.registered));
  return context.registered.filter(({ pipeline }) => pipeline === (name ?? pipeline));
}

/**
 * Links pass the exact key as `key`, or under `name`. Forms pass `typed`, which is unescaped because it may have been copied from a
 * page.
 */
export function keyOf({ query }: PageContext, name = 'key'): string {
  const key = query.get(name) ?? query.get('key') ?? unescapeKey(query.get('typed') ?? '');
  if (!canBeKey(key)) throw new UsageError(`that is no key: a key has at most ${MAX_KEY_BYTES} bytes, and no NUL`);
  return key;
}

export const keyInput = (key: string, label: string) =>
  html`<input type="search" name="typed" value="${escapedKey(key)}" placeholder="${label}" aria-label="${label}"
    autocapitalize="none" spellcheck="false">`;

export function select({ query }: PageContext, name: string, choices: string[]): Html {
  const options = choices.map(
    (choice) => html`<option ${choice === query.get(name) && html`selected`}>${choice}</option>`,
  );
  return html`<select name="${name}" aria-label="${name}"><option value="">any ${name}</option>${options}</select>`;
}

function explainForm(context: PageContext): Html {
  return html`<form class="row end" action="explain" aria-label="Explain a key">
    ${keyInput('', 'Did this key get through?')}
    ${context.registered.length > 1 && select(context, 'pipeline', namesOf(context.registered))}
    <button>Explain key</button>
  </form>`;
}

const STATEMENT_TIMEOUT_MS = 8000;

export interface MonitorOptions {
  config: Config;
  formatCommand: FormatCommand;
}

async function statusOf(db: Database, { config, formatCommand }: MonitorOptions): Promise<Status> {
  try {
    return await readStatus(db, config, formatCommand);
  } catch (error) {
    // A configuration error is the server's fault, so it must not be answered with 400.
    throw error instanceof UsageError ? new Failure(error.message) : error;
  }
}

function failurePage(error: unknown, formatCommand: FormatCommand): Page {
  const cause = describeError(error);
  if (error instanceof UsageError) {
    const body = html`<h1>Wrong address</h1>${notice('warn', cause)}<p><a href="./">Back to the status</a></p>`;
    return { status: 400, title: 'Wrong address', body };
  }
  log.error({ error: cause }, 'a page could not be read');
  const body = html`<h1 class="bad">Status unknown</h1>
    ${notice('bad', describeProblem(problemOf(error), formatCommand))}
    <p>The ledger could not be read, so nothing is known about any pipeline. This page tries again every minute.</p>`;
  return { status: 503, title: 'Status unknown', body, reloads: true };
}

/**
 * Renders a page from one snapshot. If any query fails the whole page fails, so a failure cannot look like an empty
 * chart.
 */
export function answerWithPage(
  pool: Database,
  options: MonitorOptions,
  query: URLSearchParams,
  render: (context: PageContext) => Promise<Page>,
): Promise<Answer> {
  const { config, formatCommand } = options;
  return readSnapshot(pool, STATEMENT_TIMEOUT_MS, async (db) => {
    const status = await statusOf(db, options);
    const context = {
      db,
      config,
      query,
      status,
      formatCommand,
      registered: status.statuses.flatMap(({ health }) => health ?? []),
    };
    const page = await render(context);
    return pageAnswer(page, explainForm(context));
  }).catch((error) => pageAnswer(failurePage(error, formatCommand)));
}
