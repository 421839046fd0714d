import { afterAll, beforeAll, expect, test } from 'vitest';
import { html } from '../../lib/web/page/html.js';
import { startMonitor } from '../harness/monitor.js';
import { sectionOf, textOf, unescaped } from '../harness/pages.js';
import { addGaps, addPipeline, hoursAgo, sampleDay } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
let monitor: Awaited<ReturnType<typeof startMonitor>>;
beforeAll(async () => {
  db = await sampleDay();
  monitor = await startMonitor({ DATABASE_URL: db.url });
});
afterAll(() => monitor.kill());

const keysOn = (body: string) => [...body.matchAll(/<a class="key"[^>]*>(.*?)<\/a>/g)].map(([, key]) => unescaped(key));
const search = async (query: Record<string, string>) =>
  keysOn((await monitor.get(`/gaps?${new URLSearchParams(query)}`)).body);

const card = async (label: string, path = `/?pipeline=${label}`) => sectionOf((await monitor.get(path)).body, label);

/** How much of the gap chart's width has a style, in percent. */
function share(section: string, style: string): number {
  const boxes = section.split('</svg>')[0].matchAll(new RegExp(`<rect class="${style}" x="[^"]*" width="(.*?)%"`, 'g'));
  return [...boxes].reduce((sum, [, width]) => sum + Number(width), 0);
}

test('every value in a template is text, unless it is a template', () => {
  const key = `<b title='a'>"&\u202e`;
  expect(html`<p>${[key, html`<br>`, 0, null, false]}</p>`.source).toBe(
    '<p>&#60;b title=&#39;a&#39;&#62;&#34;&#38;\\u202e<br>0</p>',
  );
});

test('an unhealthy pipeline comes first, with its causes and the next commands', async () => {
  const { body, headers } = await monitor.get('/');
  expect(textOf(body)).toContain('1 of 2 pipelines needs attention invoices as of');
  expect(body.match(/<h2>(.*?)</)[1]).toBe('invoices');
  expect(textOf(await card('invoices'))).toMatch(
    /unhealthy.*AccessDenied.*bucket-reconciler gaps retry --pipeline invoices/,
  );
  expect(textOf(await card('Recent runs', '/'))).toMatch(/AccessDenied\) failed [\d: -]+ \S+ 0 unknown/);
  expect(headers.get('content-security-policy')).toMatch(/^default-src 'none'; style-src 'sha256-/);
});

test.each(['24h', '7d', '30d'])('over %s, the figures and marks are those of the gaps', async (period) => {
  const section = await card('uploads', `/?period=${period}`);
  expect(textOf(section)).toMatch(/ healthy .* 192 list the gaps .* 1h 52m 44 gaps over the limit of 15m/);
  const bars = [...section.matchAll(/<rect class="closed" x.*?: (\d+) gaps?,/g)];
  expect(bars.reduce((sum, [, gaps]) => sum + Number(gaps), 0)).toBe(192);

  const limit = Number(/class="limit" x2="100%" y1="(\d+)"/.exec(section)[1]);
  const dots = [...section.matchAll(/<circle class="(\w+)" cx="[^"]*" cy="(\d+)"/g)];
  expect(dots.map(([, style]) => style)).toContain('breached');
  for (const [, style, y] of dots) expect(style).toBe(Number(y) < limit ? 'breached' : 'within');
});

test('time that no run checked differs from time without gaps', async () => {
  await addPipeline(db, 'quiet', hoursAgo(48), new Date());
  await addPipeline(db, 'new', hoursAgo(48));
  await addPipeline(db, 'stale', hoursAgo(72), hoursAgo(48));
  const quiet = await card('quiet');
  expect(textOf(quiet)).toContain('Gaps in 24 hours 0 ');
  expect(share(quiet, 'checked')).toBeGreaterThan(95);
  expect(share(quiet, 'unchecked')).toBeLessThan(1);
  for (const section of [await card('new'), await card('stale')]) {
    expect(textOf(section)).toContain('Gaps in 24 hours not checked');
    expect(share(section, 'checked')).toBe(0);
    expect(share(section, 'unchecked')).toBeGreaterThan(95);
  }
  expect(share(await card('invoices'), 'checked')).toBeCloseTo(((15 - 2.22) / 24) * 100, 0);
});

test('a late backfill shows in the latency and a bound does not; drills and replicas are not counted', async () => {
  await addPipeline(db, 'mixed', hoursAgo(48), new Date());
  const old = { written_at: hoursAgo(10), detection_latency: '9h' };
  await addGaps(db, 'mixed', [
    { detection_latency: '3m' },
    { ...old, latency_is_bound: true },
    { ...old, found_by: 'backfill', detection_latency: '8h' },
    { ...old, found_by: 'drill' },
    { ...old, state: 'dismissed', dismissal: 'replica' },
  ]);
  const text = textOf(await card('mixed'));
  expect(text).toMatch(/Gaps in 24 hours 2 .* Worst detection latency 8h 1 gap over the limit of 15m/);
  expect(text).toMatch(/1 gap with only an upper bound.*1 gap found by backfill/);
  const list = textOf((await monitor.get('/gaps?pipeline=mixed')).body);
  for (const latency of ['at most 9h', '8h, over the limit']) expect(list).toContain(latency);
});

test('the gap list filters, and its pages hold every gap once', async () => {
  expect(await search({ state: 'exhausted' })).toHaveLength(1);
  expect(await search({ pipeline: 'uploads', breached: 'on' })).toHaveLength(44);
  const seen = [];
  for (let path = 'gaps?pipeline=uploads'; path; ) {
    const { body } = await monitor.get(`/${path}`);
    seen.push(...keysOn(body));
    path = unescaped(/href="([^"]*)" rel="next"/.exec(body)?.[1] ?? '');
  }
  expect([seen.length, new Set(seen).size]).toEqual([192, 192]);
});

test('a figure or a row of a chart leads to the gaps of its span, with their total', async () => {
  await addPipeline(db, 'spans', hoursAgo(72), new Date());
  const old = Array.from({ length: 60 }, () => ({ written_at: hoursAgo(30) }));
  await addGaps(db, 'spans', [...old, { key: 'noon', written_at: hoursAgo(12) }, { key: 'now' }]);
  const follow = async (body: string, pattern: RegExp) =>
    (await monitor.get(`/${unescaped(pattern.exec(body)[1])}`)).body;
  const day = await follow(await card('spans'), /href="([^"]*)">list the gaps/);
  expect([/<h1>(.*?)</.exec(day)[1], keysOn(day).sort()]).toEqual(['2 gaps', ['noon', 'now']]);
  expect(keysOn(await follow(await card('spans'), /<details.*?href="([^"]*)"/s))).toEqual(['noon']);

  const first = (await monitor.get('/gaps?pipeline=spans&from=2d&to=1d')).body;
  const second = await follow(first, /href="([^"]*)" rel="next"/);
  for (const body of [first, second]) expect(body).toContain('<h1>60 gaps');
  expect([keysOn(first).length, keysOn(second).length]).toEqual([50, 10]);
});

test('a key that is copied from the list is read back as it was', async () => {
  const keys = ['a\tb', 'a\\u0009b', 'a\\u005cu0041\n'];
  await addPipeline(db, 'escapes', hoursAgo(1), new Date());
  await addGaps(
    db,
    'escapes',
    keys.map((key) => ({ key })),
  );
  const shown = await search({ pipeline: 'escapes' });
  expect(new Set(shown).size).toBe(3);
  for (const typed of shown) expect(await search({ typed })).toEqual([typed]);
  for (const key of keys) expect(await search({ key })).toHaveLength(1);
});

test('a prefix is no pattern', async () => {
  await addPipeline(db, 'odd', hoursAgo(1), new Date());
  const gaps = ['100%/a', '100x/a', 'a_b', 'axb', 'a\\b'].map((key) => ({ key }));
  await addGaps(db, 'odd', gaps);
  expect(await search({ key: '100%' })).toEqual(['100%/a']);
  expect(await search({ key: 'a_' })).toEqual(['a_b']);
  expect(await search({ pipeline: 'odd', key: 'a\\' })).toEqual(['a\\b']);
});

test('a re-emit that the consumer has not recorded is not green', async () => {
  await addGaps(db, 'invoices', [{ key: 'invoices/waiting.pdf', state: 'sent' }]);
  expect(await card('invoices', '/explain?key=invoices/waiting.pdf')).toContain('<span class="badge warn">');
});

test.each([
  ['choose one of 24h, 7d, 30d', '/?period=1y'],
  ['choose one of open, sent', '/gaps?state=lost'],
  ['no pipeline is named other', '/gaps?pipeline=other'],
  ['expected the id of a gap', '/gaps?before=1e99'],
  ['no pipeline is named nowhere', '/?pipeline=nowhere'],
  ['is not a time', '/gaps?from=lunch'],
  ['must be earlier than to', '/gaps?from=1h&to=2h'],
  ['no NUL', '/explain?key=%00'],
  ['at most 1024 bytes', `/gaps?key=${'k'.repeat(1025)}`],
])('a wrong address is refused: %s', async (reason, path) => {
  expect(await monitor.get(path)).toMatchObject({ status: 400, body: expect.stringContaining(reason) });
});

test('the total stops at 100,000, so that a long history does not slow the list', async () => {
  await addPipeline(db, 'storm', hoursAgo(72), new Date());
  await addGaps(db, 'storm', [...Array(100_000).fill({}), { state: 'late' }]);
  const heading = async (query: string) =>
    /<h1>(.*?)</.exec((await monitor.get(`/gaps?pipeline=storm&${query}`)).body)[1];
  expect([await heading('state=repaired'), await heading('')]).toEqual(['100,000 gaps', 'More than 100,000 gaps']);
});
