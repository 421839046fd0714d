import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { parseDuration } from '../../lib/support/duration.js';
import { ALERTS, RULES_TEXT } from '../harness/alert-rules.js';

const read = (file: string) => readFileSync(file, 'utf8');
const names = ALERTS.map(({ alert }) => alert).sort();

test.each(ALERTS)(
  '$alert has a threshold, a window, an owner and a runbook',
  ({ alert, expr, labels, annotations, ...rule }) => {
    const { threshold, window, runbook_url: runbook, summary } = annotations;
    expect(expr).toMatch(/[<>] \d/);
    expect(threshold).toMatch(/\d/);
    const enforced =
      rule.for === window || expr.includes(`[${window}]`) || expr.includes(`< ${parseDuration(window) / 1000}`);
    expect(enforced, 'the window is the one that the rule applies').toBe(true);
    expect(['pipeline', 'storage']).toContain(labels.owner);
    expect(summary).toBeTruthy();

    expect(runbook).toBe(`docs/runbooks/${alert}.md`);
    expect(read(runbook).match(/^#+ .*/gm)).toEqual([
      `# ${alert}`,
      '## Meaning',
      '## Impact',
      '## Diagnosis',
      '## Mitigation',
    ]);
    expect(read('docs/operations/monitoring.md').replace(/ +/g, ' ')).toContain(
      `| [${alert}](../runbooks/${alert}.md) | ${threshold} | ${window} | ${labels.owner} |`,
    );
  },
);

test('no runbook is without its alert, and no rule or runbook names an alert that does not exist', () => {
  const files = readdirSync('docs/runbooks').filter((file) => file !== 'README.md');
  expect(files.sort()).toEqual(names.map((name) => `${name}.md`).sort());
  const text = RULES_TEXT + files.map((file) => read(`docs/runbooks/${file}`)).join('');
  expect(names).toEqual(expect.arrayContaining(text.match(/\b(Minio|Relay|Reconciler|BucketDelivery)[A-Z]\w+/g) ?? []));
});

test('the promtool tests show each alert both firing and silent within one scenario', () => {
  const { tests } = parse(read('cron/alerts/rules.test.yaml'), { maxAliasCount: -1 });
  const shown = tests.flatMap(({ promql_expr_test: checks }) => {
    const moments = checks
      .filter(({ expr }) => expr === 'count by (alertname) (ALERTS{alertstate="firing"})')
      .map(({ exp_samples }) => JSON.stringify(exp_samples));
    return names.filter((name) => new Set(moments.map((firing) => firing.includes(name))).size === 2);
  });
  expect([...new Set(shown)].sort()).toEqual(names);
});
