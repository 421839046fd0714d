import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { addGaps, sampleDay } from '../harness/sample-day.js';
import { startBrowser } from '../services/browser.js';

const cliFixture = useCliFixtures();
const MARKUP_KEY = `incoming/"><img src=x><script>document.title='ran'</script> a+b&c=%41#  é😀`;
const LONG_KEY = `incoming/${'w'.repeat(1000)}`;
const TAB_KEY = 'incoming/a\tb.csv';

let browser: Browser;
let monitor: Awaited<ReturnType<typeof startMonitor>>;
beforeAll(async () => {
  const db = await sampleDay();
  await addGaps(db, 'uploads', [
    { key: MARKUP_KEY, state: 'open', last_error: '<img src=y>' },
    { key: LONG_KEY },
    { key: TAB_KEY, state: 'open' },
  ]);
  [browser, monitor] = await Promise.all([
    startBrowser(),
    startMonitor({ DATABASE_URL: db.url, RECONCILER_MONITOR_TOKEN: 'sesame' }),
  ]);
});
afterAll(() => Promise.all([browser.close(), monitor.kill()]));

/** The test fails if the page loads anything but itself, or if the browser reports a violation of its policy. */
async function open(url: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ httpCredentials: { username: 'anyone', password: 'sesame' }, ...options });
  const complaints: string[] = [];
  page.on('console', (message) => complaints.push(message.text()));
  page.on('request', (request) => request.isNavigationRequest() || complaints.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect(complaints).toEqual([]);
  });
  await page.goto(url);
  return page;
}

const keyField = (page: Page) => page.getByRole('form', { name: 'Explain a key' }).getByRole('searchbox');

/** Runs in the browser. Gives the page's luminance, and the least contrast of any text with its background. */
function measureColours() {
  const luminance = (colour: string) => {
    const [r, g, b] = colour.match(/[\d.]+/g).map((part) => ((Number(part) / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = (element: Element) => {
    const { backgroundColor } = getComputedStyle(element);
    return backgroundColor.startsWith('rgba') ? behind(element.parentElement) : luminance(backgroundColor);
  };
  const contrasts = [...document.querySelectorAll('body :not(svg, svg *, input, option), svg text')].map((element) => {
    const { color, fill } = getComputedStyle(element);
    const pair = [luminance(element.tagName === 'text' ? fill : color), behind(element)];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  });
  return { isDark: behind(document.body) < 0.5, contrast: Math.min(...contrasts) };
}

test.each(['light', 'dark'] as const)('in %s, all text has the contrast that WCAG AA asks for', async (colorScheme) => {
  const page = await open(monitor.url, { colorScheme });
  const { isDark, contrast } = await page.evaluate(measureColours);
  expect(isDark).toBe(colorScheme === 'dark');
  expect(contrast).toBeGreaterThanOrEqual(4.5);
});

test.each([320, 390, 800, 1000])('at %i pixels no page scrolls sideways, even with the longest key', async (width) => {
  const page = await open(monitor.url, { viewport: { width, height: 700 } });
  for (const path of ['/', '/?period=30d', '/gaps', '/report', `/explain?key=${LONG_KEY}`]) {
    await page.goto(monitor.url + path);
    for (const summary of await page.locator('summary').all()) await summary.click();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), path).toBe(width);
  }
});

test('unchecked time is hatched, and checked time is not', async () => {
  const chart = (await open(monitor.url)).getByRole('region', { name: 'invoices' }).getByRole('img', { name: /^Gaps/ });
  const fillOf = (style: string) =>
    chart
      .locator(style)
      .first()
      .evaluate((mark) => getComputedStyle(mark).fill);
  expect(await fillOf('.unchecked')).toContain('#hatch');
  expect(await fillOf('.checked')).toMatch(/^rgb/);
  expect(await chart.locator('.unchecked').count()).toBe(2);
});

test('a key that looks like markup stays text through the search, the list and the timeline', async () => {
  const page = await open(`${monitor.url}/gaps`);
  const prefix = page.getByRole('search').getByRole('searchbox');
  await prefix.fill(MARKUP_KEY.slice(0, 30));
  await prefix.press('Enter');
  await page.waitForURL(/\/gaps\?/);
  expect(await prefix.inputValue()).toBe(MARKUP_KEY.slice(0, 30));
  expect(await page.locator('a.key').allInnerTexts()).toEqual([MARKUP_KEY]);
  expect(await page.locator('img, script').count()).toBe(0);

  await page.locator('a.key').click();
  await page.waitForURL(/\/explain\?/);
  expect(await page.locator('h1').innerText()).toBe(MARKUP_KEY);
  expect(await page.locator('.badge').innerText()).toBe('lost');
  expect(await page.locator('.timeline').innerText()).toContain('<img src=y>');
  expect(await page.locator('img, script').count()).toBe(0);
});

test('on a phone the form to explain a key is in view, and Enter explains a key with a tab that the list showed', async () => {
  const page = await open(monitor.url, { viewport: { width: 390, height: 700 } });
  expect((await keyField(page).boundingBox()).y).toBeLessThan(150);
  await keyField(page).fill(await page.locator('a.key', { hasText: 'b.csv' }).first().innerText());
  await keyField(page).press('Enter');
  await page.waitForURL(/\/explain\?/);
  expect(await page.locator('.badge').allInnerTexts()).toContain('lost');
});

test("a chart's values are within reach of the keyboard and of touch", async () => {
  const page = await open(`${monitor.url}/?pipeline=invoices`, { hasTouch: true });
  const values = page.getByRole('group');
  await page.getByRole('link', { name: 'list the gaps' }).focus();
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  const gaps = await values.locator('td[data-label=Gaps]').allInnerTexts();
  expect(gaps.reduce((sum, each) => sum + Number(each), 0)).toBe(24);
  // Early in a quarter of an hour, the last row is a slot in which no run has started yet.
  const failed = await values.locator('td[data-label=Failed]').allInnerTexts();
  expect(failed.filter((each) => each !== '0')).toEqual(['26']);
  await values.locator('summary').tap();
  expect(await values.locator('table').first().isVisible()).toBe(false);
});

test('the report is a click away, and its form chooses a period and a pipeline', async () => {
  const page = await open(monitor.url);
  await page.getByRole('link', { name: 'Report' }).click({ timeout: 10_000 });
  const form = page.getByRole('form', { name: 'Period' });
  await form.getByRole('combobox').selectOption('invoices');
  await form.getByLabel('from').fill('12h');
  await form.getByRole('button').click();
  await page.waitForURL(/\/report\?from=12h/);
  expect(await page.locator('h2').allInnerTexts()).toEqual(['invoices']);
});

test('the page asks for the token, and shows nothing without it', async () => {
  for (const httpCredentials of [undefined, { username: 'anyone', password: 'wrong' }]) {
    const page = await browser.newPage({ httpCredentials });
    onTestFinished(() => page.close());
    const session = await page.context().newCDPSession(page);
    const prompts: string[] = [];
    if (!httpCredentials) {
      await session.send('Fetch.enable', { handleAuthRequests: true });
      session.on('Fetch.requestPaused', ({ requestId }) => session.send('Fetch.continueRequest', { requestId }));
      session.on('Fetch.authRequired', ({ requestId, authChallenge }) => {
        prompts.push(authChallenge.realm);
        return session.send('Fetch.continueWithAuth', { requestId, authChallengeResponse: { response: 'CancelAuth' } });
      });
    }
    expect((await page.goto(monitor.url)).status()).toBe(401);
    expect(prompts).toEqual(httpCredentials ? [] : ['bucket-reconciler']);
    expect(await page.locator('body').innerText()).toMatch(/^wrong or missing token/);
  }
});

test('a refresh keeps what is typed and what is unfolded, and without an answer the status is unknown', async () => {
  const db = await sampleDay();
  const own = await startMonitor({ DATABASE_URL: db.url, RECONCILER_MONITOR_TOKEN: 'sesame' });
  onTestFinished(() => own.kill());
  const page = await browser.newPage({ httpCredentials: { username: 'anyone', password: 'sesame' } });
  onTestFinished(() => page.close());
  await page.clock.install();
  await page.goto(`${own.url}/?pipeline=uploads`);
  const title = () => page.locator('h1').innerText();
  expect(await title()).toBe('uploads is healthy');
  await page.locator('summary').click();
  await keyField(page).pressSequentially('incoming/ha');

  await db.query("UPDATE reconciler.pipeline SET watermark = now() - interval '1h'");
  await page.clock.fastForward('01:00');
  await expect.poll(title).toBe('uploads needs attention');
  await page.keyboard.type('lf');
  expect(await keyField(page).inputValue()).toBe('incoming/half');
  expect(await page.locator('details[open]').count()).toBe(1);

  await own.kill();
  await page.clock.fastForward('01:00');
  await expect.poll(title).toBe('Status unknown');
  expect(await page.title()).toBe('Status unknown');
});

test('a history that real runs made: a repair, a queue that fails, a pause', async () => {
  const { db, put, reconcile, cli, bucket, queue } = await cliFixture();
  const own = await startMonitor({ DATABASE_URL: db.url });
  onTestFinished(() => own.kill());
  const page = await open(own.url);
  expect(await page.locator('.badge').allInnerTexts()).toEqual(['never run']);

  await put('report 1.csv');
  await expect.poll(async () => (await reconcile()).sent).toBe(1);
  await page.reload();
  expect(await page.locator('h1').innerText()).toBe('The pipeline is healthy');
  expect(await page.getByRole('row', { name: 'report 1.csv' }).innerText()).toContain('repaired');

  await put('report 2.csv');
  const toNowhere = () => reconcile([], { QUEUE_URL: `${queue.url}-gone` });
  await expect.poll(async () => (await toNowhere()).code).toBe(1);
  const { error } = await toNowhere();
  await cli(['pause', '--reason', 'the queue is made anew']);
  await page.reload();
  const card = await page.getByRole('region', { name: bucket }).innerText();
  for (const text of [error, 'run "reconcile"', 'made anew', 'bucket-reconciler resume']) expect(card).toContain(text);
  await page.getByRole('link', { name: 'list the gaps' }).click();
  await page.waitForURL(/\/gaps\?/);
  expect(await page.locator('h1').innerText()).toBe('2 gaps');

  await keyField(page).fill('report 1.csv');
  await page.getByRole('button', { name: 'Explain key' }).click();
  await page.waitForURL(/\/explain\?/);
  expect(await page.locator('.badge').innerText()).toBe('accepted by the sink (last known write)');
  expect(await page.locator('.timeline').innerText()).toMatch(/created.*found by a run.*re-emit/s);
});
