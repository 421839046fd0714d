import { beforeAll, expect, test } from 'vitest';
import { DASHBOARD, panelQuery, type Selection } from '../harness/public-sql.js';
import { addGaps, addPipeline, hoursAgo, sampleDay } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
beforeAll(async () => {
  db = await sampleDay();
  await addPipeline(db, 'quiet', hoursAgo(48), new Date());
  await addPipeline(db, 'new', hoursAgo(48));
  await db.query(`
    CREATE ROLE ${db.name};
    GRANT USAGE ON SCHEMA reconciler TO ${db.name};
    GRANT SELECT ON reconciler.pipelines, reconciler.gaps, reconciler.gap_stats, reconciler.runs,
      reconciler.operator_actions TO ${db.name}`);
});

const asViewer = (text: string) => db.query(`SET ROLE ${db.name}; ${text}`);

function show(title: string, selection: Selection) {
  const panel = DASHBOARD.panels.find((each) => each.title === title);
  return asViewer(panelQuery(panel, selection));
}

test.each(DASHBOARD.panels)('$title runs on the views alone, and gives the fields that it styles', async (panel) => {
  const found = await show(panel.title, { pipeline: 'uploads' });
  const styled = panel.fieldConfig.overrides.map(({ matcher }) => matcher.options);
  expect(Object.keys(found[0])).toEqual(expect.arrayContaining(styled));
  // Grafana reads intervals and arrays as text.
  const isPlain = (value) => value === null || value instanceof Date || typeof value !== 'object';
  expect(found.flatMap(Object.values).filter((value) => !isPlain(value))).toEqual([]);
  if (panel.type !== 'timeseries') return;
  const times = found.map(({ time }) => time.getTime());
  expect(times).toEqual(times.map((_, index) => times[0] + index * 3_600_000));
});

test('the pipeline variable lists the pipelines', async () => {
  const { query } = DASHBOARD.templating.list.find(({ type }) => type === 'query');
  expect((await asViewer(query)).map(({ pipeline }) => pipeline)).toEqual(['invoices', 'new', 'quiet', 'uploads']);
});

test('the figures are those of the day', async () => {
  const uploads = { pipeline: 'uploads' };
  expect(await show('Gaps', uploads)).toEqual([{ gaps: '192' }]);
  expect(await show('Over the limit', uploads)).toEqual([{ breached: '44' }]);
  expect((await show('Worst detection latency', uploads))[0].worst).toBeCloseTo(112 * 60, 0);
  expect(await show('Health', uploads)).toMatchObject([
    { Pipeline: 'invoices', Health: 'watermark_late, gaps_exhausted, gaps_unfinished' },
    { Pipeline: 'new', Health: 'never_run' },
    { Pipeline: 'quiet', Health: 'healthy' },
    { Pipeline: 'uploads', Health: 'healthy' },
  ]);
});

test('time that no run checked differs from time without gaps', async () => {
  const secondHour = async (title: string, pipeline: string) => (await show(title, { pipeline }))[1];
  expect(await secondHour('Gaps by hour of write', 'quiet')).toMatchObject({ 'Not checked': 0, Repaired: '0' });
  // One has never run, and the other was not yet registered.
  for (const pipeline of ['new', 'invoices']) {
    expect(await secondHour('Gaps by hour of write', pipeline)).toMatchObject({ 'Not checked': 1, Repaired: null });
    expect(await secondHour('Detection latency against the limit', pipeline)).toMatchObject({ 'Not checked': 1 });
    expect(await secondHour('Scheduled runs by hour', pipeline)).toMatchObject({ 'No complete run': 1 });
  }
  expect(await show('Gaps', { pipeline: 'quiet' })).toEqual([{ gaps: '0' }]);
  expect(await show('Gaps', { pipeline: 'new' })).toEqual([{ gaps: null }]);
  expect(await show('Time checked', { pipeline: 'new' })).toEqual([{ checked: 0 }]);
  expect((await show('Time checked', { pipeline: 'invoices' }))[0].checked).toBeCloseTo((15 - 2.2) / 24, 1);
});

test('a key prefix is text', async () => {
  const gaps = ['100%/a', '100x/a', 'a_b', 'axb', `it's "here"`, 'back\\"slash'].map((key) => ({ key }));
  await addGaps(db, 'invoices', gaps);
  const search = async (prefix: string) =>
    (await show('Gaps found', { pipeline: 'invoices', prefix })).map(({ Key }) => Key);
  expect(await search('100%')).toEqual(['100%/a']);
  expect(await search('a_')).toEqual(['a_b']);
  expect(await search(`it's "h`)).toEqual([`it's "here"`]);
  expect(await search('back\\"')).toEqual(['back\\"slash']);
});
