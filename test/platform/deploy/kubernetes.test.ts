import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import https from 'node:https';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { loadConfig } from '../../../lib/config/load.js';
import { ROOT } from '../../deploy/files.js';
import { type Certificates, createCertificates } from '../../services/certificates.js';
import { type Kubernetes, startKubernetes } from '../../services/kubernetes.js';
import { temporaryDirectory } from '../../services/process.js';
import { COMPONENTS, clientOf, componentOf, NAMESPACE, podOf, secretsOf } from './cluster.js';
import { type Fixture, notificationOf, startFixture } from './fixture.js';
import { startPod, templateOf } from './kubelet.js';
import { exampleWith, readersShell } from './manual.js';

let cluster: Kubernetes;
let fixture: Fixture;
let tls: Certificates;
let overlay: string;
let objects;

const { kubectl, create, get, defineOperatorKinds } = clientOf(() => cluster);
const workload = (component: string) => objects.find((each) => componentOf(each) === component);

function edit(file: string, change: (text: string) => string): void {
  writeFileSync(join(overlay, file), change(readFileSync(join(overlay, file), 'utf8')));
}

/** Runs an example of the manual. Nothing would end its wait for a Job. */
function follow(text: string) {
  const example = exampleWith('docs/operations/deployment.md', text).replaceAll('cron/production', overlay);
  return readersShell([cluster.program], cluster.env).run(example.replace(/.* wait .*/, ''));
}

async function deploy(): Promise<void> {
  await follow('apply -k');
  objects = await get('cronjobs,jobs,deployments,services,poddisruptionbudgets,configmaps,secrets');
}

async function launch(component: string) {
  const pod = await startPod(templateOf(workload(component)).spec, objects);
  onTestFinished(() => pod.kill());
  return pod;
}
const finish = async (component: string) => (await launch(component)).exited;

async function serve(component: string) {
  const pod = await launch(component);
  await pod.waitForOutput(/"msg":"listening"/);
  return { ...pod, url: `http://127.0.0.1:${pod.port}` };
}

function probesOf(component: string) {
  const [container] = templateOf(workload(component)).spec.containers;
  const probes = [container.startupProbe, container.readinessProbe, container.livenessProbe].filter(Boolean);
  for (const { httpGet } of probes) expect(httpGet.port).toBe(container.ports[0].name);
  expect(probes.length).toBeGreaterThan(1);
  return probes.map(({ httpGet }) => httpGet);
}

const secrets = () => secretsOf(fixture, tls);

beforeAll(async () => {
  [cluster, fixture, tls] = await Promise.all([startKubernetes(), startFixture(), createCertificates()]);
  overlay = join(temporaryDirectory('cron'), 'example');
  cpSync(join(ROOT, 'cron'), dirname(overlay), { recursive: true });
  await loadConfig({ file: join(overlay, 'config.yaml') });
  edit('config.yaml', (text) => {
    const config = { ...parse(text), endpoint: fixture.store.endpoint, grace: '0s' };
    for (const pipeline of config.pipelines) pipeline.queueUrl = fixture.queue.url;
    return stringify(config);
  });
});
afterAll(() => Promise.all([cluster?.stop(), fixture?.stop()]));

async function admitEveryPod(): Promise<void> {
  expect(objects.map(componentOf).filter(Boolean).sort()).toEqual(COMPONENTS);
  await create(COMPONENTS.map((component) => podOf(component, templateOf(workload(component)))));
}

test("the manual's commands make the Secrets and apply the overlay", async () => {
  await follow('create secret');
  const keysIn = (secrets) =>
    Object.fromEntries(
      secrets.map(({ metadata, data, stringData }) => [metadata.name, Object.keys(data ?? stringData).sort()]),
    );
  expect(keysIn(secrets())).toEqual({
    ...keysIn(await get('secrets')),
    'bucket-reconciler-relay-tls': ['tls.crt', 'tls.key'],
  });

  await kubectl(['delete', 'secrets', '--all']);
  await create(secrets());
  // A controller would make this one.
  await kubectl(['create', 'serviceaccount', 'default']);
  await deploy();
});

test('the restricted level admits a pod of every template, and refuses one that may be root', async () => {
  await admitEveryPod();

  const template = structuredClone(templateOf(workload('reconcile')));
  delete template.spec.securityContext.runAsNonRoot;
  const refused = await cluster.kubectl(['-n', NAMESPACE, 'create', '-f', '-'], JSON.stringify(podOf('bad', template)));
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('violates PodSecurity "restricted') });
});

test('each Service and the disruption budget select their own pods', async () => {
  for (const { kind, metadata, spec } of objects.filter(({ kind }) => /^(Service|PodDisruptionBudget)$/.test(kind))) {
    const labels = Object.entries(kind === 'Service' ? spec.selector : spec.selector.matchLabels);
    const pods = await kubectl(['get', 'pods', '-o', 'name', '-l', labels.map((pair) => pair.join('=')).join()]);
    expect(pods).toBe(`${metadata.name.replace('bucket-reconciler-', 'pod/')}\n`);
  }
  expect(workload('relay').spec.replicas).toBe(2);
  await kubectl(['delete', 'pods', '--all']);
});

test('a pod gets only its own secrets, and only the migration may migrate', () => {
  const given = COMPONENTS.map((component) => {
    const [{ env, envFrom = [] }] = templateOf(workload(component)).spec.containers;
    expect(env.find(({ name }) => name === 'RECONCILER_MIGRATE')?.value).toBe(
      component === 'migrate' ? undefined : 'false',
    );
    const keys = env.flatMap(({ valueFrom }) => (valueFrom ? Object.values(valueFrom.secretKeyRef).join(' of ') : []));
    const names = [...keys, ...envFrom.map(({ secretRef }) => secretRef.name)];
    return [component, names.join(', ').replaceAll('bucket-reconciler-', '')];
  });
  expect(Object.fromEntries(given)).toEqual({
    drill: 'writer of database, drill',
    manual: 'writer of database, store, sink',
    migrate: 'migrator of database',
    monitor: 'monitor of database, monitor of tokens',
    prune: 'writer of database, store',
    reconcile: 'writer of database, store, sink',
    record: 'writer of database, store, sink',
    relay: 'writer of database, relay of tokens, sink',
    watch: 'writer of database, store, sink',
  });
});

test('the scheduled job never overlaps, hides no failure, and fails until the migration has run', async () => {
  expect(workload('reconcile').spec).toMatchObject({
    schedule: '*/5 * * * *',
    concurrencyPolicy: 'Forbid',
    jobTemplate: { spec: { backoffLimit: 0, activeDeadlineSeconds: 420 } },
  });
  expect(await finish('reconcile')).toMatchObject({ code: 1, stderr: expect.stringContaining('no reconciler schema') });
  expect(await finish('migrate')).toMatchObject({ code: 0 });

  await fixture.put('lost');
  expect(await finish('reconcile')).toMatchObject({ code: 0 });
  expect(await fixture.queue.keys()).toEqual(['lost']);
  expect(await finish('prune')).toMatchObject({ code: 0 });
});

test('the drill is suspended, and one that is started by hand passes once the scheduled job has run', async () => {
  expect(workload('drill').spec.suspend).toBe(true);
  const drill = await launch('drill');
  await drill.waitForOutput(/waiting up to/);
  expect(await finish('reconcile')).toMatchObject({ code: 0 });
  expect(await drill.exited).toMatchObject({ code: 0, stdout: expect.stringContaining('drill passed') });
});

test('the monitor answers its probes, and shows the rest only for its token', async () => {
  const { url } = await serve('monitor');
  for (const { path } of probesOf('monitor')) expect((await fetch(url + path)).status).toBe(200);
  expect((await fetch(`${url}/metrics`)).status).toBe(401);
  const metrics = await fetch(`${url}/metrics`, { headers: { authorization: 'Bearer monitor-token' } });
  expect(await metrics.text()).toMatch(/^reconciler_healthy\{.*\} 1$/m);
});

test('watch answers its probes, and repairs a loss', async () => {
  const watch = await serve('watch');
  for (const { path } of probesOf('watch')) expect((await fetch(watch.url + path)).status).toBe(200);
  await watch.waitForOutput(/reading the live stream/);
  await fixture.put('heard');
  await expect.poll(fixture.queue.keys).toContain('heard');
});

test('start-job hands a backfill its arguments unchanged, and exits with its code', async () => {
  const prefix = `a "b" 'c' $(DATABASE_URL) $$ \tж/`;
  await fixture.put(`${prefix}wanted`);
  await fixture.put('unwanted');
  const shell = readersShell([cluster.program], { ...cluster.env, SUDO_USER: 'on-call', prefix });
  const script = shell.start(`exec cron/start-job -n ${NAMESPACE} backfill --from 1h --prefix "$prefix" --yes`);
  await script.waitForOutput(/created/);

  const job = (await get('jobs')).find(({ metadata }) => metadata.name.includes('backfill'));
  onTestFinished(() => kubectl(['delete', 'job', job.metadata.name]));
  expect(await (await startPod(templateOf(job).spec, objects)).exited).toMatchObject({ code: 0 });
  expect((await fixture.queue.keys()).filter((key) => key.includes('wanted'))).toEqual([`${prefix}wanted`]);
  expect(await fixture.db.query('SELECT DISTINCT actor FROM reconciler.operator_actions')).toEqual([
    { actor: 'on-call' },
  ]);

  await create([podOf('backfill', templateOf(job))]);
  const status = { phase: 'Failed', containerStatuses: [{ name: 'main', state: { terminated: { exitCode: 3 } } }] };
  await kubectl(['patch', 'pod', 'backfill', '--subresource=status', '-p', JSON.stringify({ status })]);
  expect(await script.exited).toMatchObject({ code: 3 });
});

test('a new release applies over the old, with TLS, the alert rules, and four pods that share a run', async () => {
  await defineOperatorKinds();
  edit('kustomization.yaml', (text) => text.replace(/newTag: .*/, 'newTag: later').replaceAll('# - ', '- '));
  await deploy();
  await admitEveryPod();
  expect(await get('prometheusrules,podmonitors')).toHaveLength(4);
  expect(workload('watch').spec.replicas).toBe(1);
  expect(workload('drill').spec.suspend).toBe(false);
  const { spec } = workload('reconcile').spec.jobTemplate;
  expect(spec).toMatchObject({ parallelism: 4, backoffLimitPerIndex: 0 });
  expect(spec.backoffLimit).toBeUndefined();
  await kubectl(['create', 'job', 'shared', '--from=cronjob/bucket-reconciler']);

  await fixture.put('shared');
  const pods = await Promise.all(Array.from({ length: spec.parallelism }, () => finish('reconcile')));
  expect(pods.map(({ code }) => code)).toEqual([0, 0, 0, 0]);
  expect((await fixture.queue.keys()).filter((key) => key === 'shared')).toHaveLength(1);
});

test('the relay answers its probes, demands its token, and finishes a request that is in flight at SIGTERM', async () => {
  const relay = await serve('relay');
  const ask = (path: string, options = {}) =>
    https.request(`https://127.0.0.1:${relay.port}${path}`, { ca: tls.ca, ...options });
  const statusOf = async (request) => (await once(request, 'response'))[0].resume().statusCode;
  for (const { path, scheme } of probesOf('relay')) {
    expect([scheme, await statusOf(ask(path).end())]).toEqual(['HTTPS', 200]);
  }
  expect(await statusOf(ask('/events', { method: 'POST' }).end())).toBe(401);

  const headers = { authorization: 'Bearer relay-token', expect: '100-continue' };
  const inFlight = ask('/events', { method: 'POST', headers });
  await once(inFlight, 'continue');
  relay.signal('SIGTERM');
  await relay.waitForOutput(/stopping once/);
  expect(await statusOf(inFlight.end(notificationOf('drained')))).toBe(200);
  expect(await relay.exited).toMatchObject({ code: 0 });
  expect(await fixture.queue.keys()).toContain('drained');
  expect(await fixture.db.query(`SELECT FROM reconciler.deliveries WHERE key = 'drained'`)).toHaveLength(1);
});
