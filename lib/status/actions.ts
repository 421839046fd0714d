import type { Database } from '../db/database.js';
import { latestActions, type OperatorAction } from '../db/operator-actions.js';
import { count } from '../support/text.js';
import { nameGroup } from './fleet.js';

/** One action of an operator, on one pipeline or on many. */
export interface SharedAction extends Omit<OperatorAction, 'pipeline'> {
  pipelines: string[];
}

const MOST_SHOWN = 5;
/** One command logs a row for each pipeline. */
const MOST_ROWS = 5000;
const SAME_COMMAND_MS = 600_000;

/** The latest actions on these pipelines, or on none, newest first. */
export async function readActions(db: Database, pipelines: string[]): Promise<SharedAction[]> {
  const actions: SharedAction[] = [];
  for (const { pipeline, ...row } of await latestActions(db, pipelines, MOST_ROWS)) {
    const last = actions.at(-1);
    const isSame = last && (['action', 'actor', 'reason'] as const).every((field) => last[field] === row[field]);
    if (isSame && pipeline && !last.pipelines.includes(pipeline) && last.actedAt - row.actedAt < SAME_COMMAND_MS) {
      last.pipelines.push(pipeline);
      if (row.gaps !== null) last.gaps = (last.gaps ?? 0) + row.gaps;
    } else if (actions.length === MOST_SHOWN) break;
    else actions.push({ ...row, pipelines: pipeline ? [pipeline] : [] });
  }
  for (const action of actions) action.pipelines.sort();
  return actions;
}

/** Such as `gaps dismiss (3 gaps) of uploads`. `all` is how many pipelines are shown; a single one is not named. */
export function describeAction({ action, gaps, pipelines }: SharedAction, all: number): string {
  const subject = all > 1 && pipelines.length > 0 ? ` of ${nameGroup(pipelines, all)}` : '';
  return `${action}${gaps === null ? '' : ` (${count(gaps, 'gap')})`}${subject}`;
}
