import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { DRILL_DUE_MS } from '../../lib/db/check-results.js';
import { MOST_FAILING, MOST_OF_DELIVERY_AGE } from '../../lib/feed/relay/forwarder.js';
import { MOST_OF_RETENTION, WARNED_FOR_MS } from '../../lib/status/warnings.js';

const rules = parse(readFileSync('cron/alerts/rules.yaml', 'utf8')).groups.flatMap((group) => group.rules);

test.each([
  ['reconciler_relay_failed_total', `> ${MOST_FAILING}`],
  ['reconciler_relay_worst_event_age_seconds', `> ${MOST_OF_DELIVERY_AGE}`],
  ['reconciler_last_breach_age_seconds', `< ${WARNED_FOR_MS / 1000}`],
  ['reconciler_drill_age_seconds', `> ${DRILL_DUE_MS / 86_400_000} * 86400`],
  ['reconciler_stream_retention_seconds', `> ${MOST_OF_RETENTION}`],
  ['reconciler_stream_last_expiry_age_seconds', `< ${WARNED_FOR_MS / 1000}`],
])('status warns where the alert on %s fires: %s', (metric, limit) => {
  const expressions = rules.filter(({ alert, expr }) => alert && expr.includes(metric)).map(({ expr }) => `${expr}\n`);
  expect(expressions).toContainEqual(expect.stringContaining(`${limit}\n`));
});
