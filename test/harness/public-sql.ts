import { readFileSync } from 'node:fs';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

export const SQL_MANUAL = read('docs/reference/sql.md');

/** The manual's examples, each named by its opening comment. */
export const EXAMPLES = [...SQL_MANUAL.matchAll(/```sql\n(.*?)```/gs)].map(([, text = '']) => ({
  name: text.slice('-- '.length, text.indexOf('\n')),
  text,
}));

export interface Panel {
  title: string;
  type: string;
  targets: { rawSql: string }[];
  fieldConfig: { overrides: { matcher: { options: string } }[] };
}

export const DASHBOARD: { panels: Panel[]; templating: { list: { type: string; query: string }[] } } = JSON.parse(
  read('cron/grafana-dashboard.json'),
);

export interface Selection {
  pipeline: string;
  prefix?: string;
  /** The time range, which ends now. */
  hours?: number;
}

/** A panel's query as Grafana sends it: the browser fills in the variables, and then the server expands the macros. */
export function panelQuery({ targets }: Panel, { hours = 24, prefix = '', pipeline }: Selection): string {
  const variables: Record<string, string> = { pipeline, prefix };
  const [from, to] = [hours, 0].map((ago) => `'${new Date(Date.now() - ago * 3_600_000).toISOString()}'`);
  const sqlString = (value = '') => `'${value.replaceAll("'", "''").replaceAll('"', '\\"')}'`;
  return targets
    .map(({ rawSql }) => rawSql)
    .join(';')
    .replace(/\$\{(pipeline|prefix):sqlstring\}/g, (_, name) => sqlString(variables[name]))
    .replace(/\$__timeFilter\((\w+)\)/g, `$1 BETWEEN ${from} AND ${to}`)
    .replaceAll('$__timeFrom()', `${from}`)
    .replaceAll('$__timeTo()', `${to}`);
}
