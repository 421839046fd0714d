import { readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments, stringify } from 'yaml';
import { ROOT, readProjectFile } from '../../deploy/files.js';
import { baseFiles, ruleFiles, settingsFile } from '../../deploy/generated.js';
import { type Certificates, createCertificates } from '../../services/certificates.js';
import { type Kubernetes, startKubernetes } from '../../services/kubernetes.js';
import { startNats } from '../../services/nats.js';
import { startProcess, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { COMPONENTS, clientOf, componentOf, NAMESPACE, podOf, secretsOf } from './cluster.js';
import { BUCKET, type Fixture, startFixture } from './fixture.js';
import { MANIFEST } from './installed.js';
import { startPod, templateOf } from './kubelet.js';
import { exampleWith, readersShell } from './manual.js';

const CHART = join(ROOT, 'cron/chart');

let cluster: Kubernetes;
let fixture: Fixture;
let tls: Certificates;
let program: string;
const { kubectl, create, get, defineOperatorKinds } = clientOf(() => cluster);

beforeAll(async () => {
  [cluster, fixture, tls, program] = await Promise.all([
    startKubernetes(),
    startFixture(),
    createCertificates(),
    findProgram('helm'),
  ]);
  await kubectl(['apply', '-f', join(ROOT, 'cron/example/namespace.yaml')]);
  await kubectl(['create', 'serviceaccount', 'default']);
  await create(secretsOf(fixture, tls));
  await defineOperatorKinds();
});
afterAll(() => Promise.all([cluster?.stop(), fixture?.stop()]));

/** In a file, since --set would hide what Helm makes of large numbers. */
function valuesFile(values: object): string {
  const file = join(temporaryDirectory('values'), 'values.yaml');
  writeFileSync(file, stringify(values));
  return file;
}

const helm = (args: string[], values = {}) =>
  startProcess(program, [...args, CHART, '-n', NAMESPACE, '-f', valuesFile(values)], { env: cluster.env }).exited;

async function render(release: string, values = {}): Promise<string> {
  const outcome = await helm(['template', release], values);
  expect(outcome).toMatchObject({ code: 0, stderr: '' });
  return outcome.stdout;
}

const objectsIn = (text: string) => parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);

test('it lints with its defaults, and has the version of the package', async () => {
  expect(await helm(['lint', '--strict'])).toMatchObject({ code: 0 });
  const { version } = MANIFEST;
  expect(objectsIn(readProjectFile('cron/chart/Chart.yaml'))).toMatchObject([{ version, appVersion: version }]);
});

test.each([
  [{ relay: { replica: 1 } }, 'replica'],
  [{ watch: { replicas: 'one' } }, 'replicas'],
  [{ reconcile: { timeLimit: 300 } }, 'timeLimit'],
  [{ config: { maxIntreval: '5m' } }, 'config.maxIntreval is not a setting'],
  [{ config: { pipelines: [{ bucket: 'a' }, { bucket: 'b', prefx: 'x' }] } }, 'config.pipelines[1].prefx'],
  [{ config: { pipelines: [{ bucket: 'a', keepLedger: '1d' }] } }, 'move it to config.keepLedger'],
  [{ config: { pipelines: { bucket: 'a' } } }, 'array'],
  [{ config: { secretKey: 'HIDDEN' } }, 'set S3_SECRET_KEY in a Secret'],
  [{ config: { pipelines: [{ natsUrl: 'nats://HIDDEN@nats' }] } }, 'set RECONCILER_NATS_URL in a Secret'],
  [{ files: { 'client.key': '-----BEGIN PRIVATE KEY-----\nHIDDEN' } }, 'secrets.sinkFiles'],
])('%j is refused', async (values, name) => {
  const outcome = await helm(['template', 'r'], values);
  expect(outcome).toMatchObject({ code: 1, stderr: expect.stringContaining(name) });
  expect(outcome.stderr).not.toContain('HIDDEN');
});

test('the generated files are as "npm run manifests" writes them', async () => {
  const base = await baseFiles();
  for (const [path, text] of Object.entries({ ...settingsFile(), ...ruleFiles(), ...base }))
    expect(readProjectFile(path), path).toBe(text);
  expect(readdirSync(join(ROOT, 'cron/base'))).toHaveLength(Object.keys(base).length);
});

test.each([
  ["0.2.0's values", { config: { pipelines: [{ bucket: 'a', webhookUrl: 'http://app/events' }] } }, [2, 0]],
  ["0.2.0's values for a reader", { relay: { replicas: 0 }, record: { replicas: 1 } }, [0, 1]],
  ['a table', { config: { bucket: 'a', feedQuery: 'select 1' } }, [0, 0]],
  ['a queue', { config: { pipelines: [{ feedQueueUrl: 'http://sqs/copy' }] } }, [0, 0]],
  ['NATS', { config: { feed: 'sink', pipelines: [{ natsSubject: 's' }] } }, [0, 0]],
  ['RabbitMQ', { config: { feed: 'sink', pipelines: [{ amqpExchange: 'e' }] } }, [0, 1]],
  ['no events but for one pipeline', { config: { feed: 'none', pipelines: [{}, { feed: 'push' }] } }, [2, 0]],
  ['a table, and a relay that delivers', { config: { feedQuery: 'select 1' }, relay: { replicas: 3 } }, [3, 0]],
])('the relays and readers for %s', async (_name, values, replicas) => {
  const objects = objectsIn(await render('r', values));
  const of = (component: string) => objects.find((each) => componentOf(each) === component).spec.replicas;
  expect([of('relay'), of('record')]).toEqual(replicas);
});

test('the drill is suspended until it is chosen', async () => {
  const drillOf = async (values = {}) =>
    objectsIn(await render('r', values)).find((each) => componentOf(each) === 'drill').spec;
  expect(await drillOf()).toMatchObject({ suspend: true });
  expect(await drillOf({ drill: { suspend: false } })).toMatchObject({ suspend: false });
});

test('a million is spelt in digits', async () => {
  const rendered = await render('r', {
    config: { holdAbove: 5_000_000, pipelines: [{ bucket: 'b', maxRemovals: 1_000_000 }] },
    manual: { activeDeadlineSeconds: 2_000_000 },
    prometheus: { enabled: true, minioQueueLimit: 3_000_000 },
  });
  expect(rendered).not.toMatch(/\de\+\d/);
  for (const text of ['5000000', '1000000', 'Seconds: 2000000', 'vector(3000000)']) expect(rendered).toContain(text);
});

/** As the server would store it, with its defaults filled in. */
async function admitted(manifests: string) {
  const outcome = await cluster.kubectl(
    ['-n', NAMESPACE, 'create', '--dry-run=server', '-f', '-', '-o', 'json'],
    manifests,
  );
  expect(outcome).toMatchObject({ code: 0, stderr: '' });
  return JSON.parse(`[${outcome.stdout.replaceAll(/^\}\n\{/gm, '},{')}]`);
}

test('the longest name of a release fits every object, and two such names stay apart', async () => {
  const [first, second] = await Promise.all(
    ['a', 'b'].map(async (last) => admitted(await render('r'.repeat(52) + last))),
  );
  expect(first.map(({ metadata }) => metadata.name)).not.toContain(second[0].metadata.name);
});

test("a team's own values reach every pod, and a client's key only those that use the sink", async () => {
  const digest = `sha256:${'a'.repeat(64)}`;
  const pod = {
    labels: { team: 'ingest', 'app.kubernetes.io/name': 'other' },
    priorityClassName: 'system-cluster-critical',
    securityContext: { runAsUser: 2000 },
    containerSecurityContext: { readOnlyRootFilesystem: false },
    volumes: [{ name: 'scratch', emptyDir: {} }],
    volumeMounts: [{ name: 'scratch', mountPath: '/scratch' }],
  };
  const ingress = { host: 'reconciler.example.com', className: 'nginx', tlsSecret: 'page-tls' };
  const values = {
    image: { digest, pullPolicy: 'Always' },
    pod,
    secrets: { sinkFiles: 'client' },
    monitor: { ingress },
  };
  const objects = await admitted(await render('bucket-reconciler', values));
  const workloads = objects.filter(componentOf);
  expect(workloads).toHaveLength(COMPONENTS.length);
  for (const workload of workloads) {
    expect(templateOf(workload)).toMatchObject({
      metadata: { labels: { team: 'ingest', 'app.kubernetes.io/name': 'bucket-reconciler' } },
      spec: {
        priorityClassName: pod.priorityClassName,
        securityContext: { runAsUser: 2000, runAsNonRoot: true },
        volumes: expect.arrayContaining(pod.volumes),
        containers: [
          {
            image: `bucket-reconciler@${digest}`,
            imagePullPolicy: 'Always',
            securityContext: { readOnlyRootFilesystem: false, allowPrivilegeEscalation: false },
            volumeMounts: expect.arrayContaining(pod.volumeMounts),
          },
        ],
      },
    });
  }
  const withKey = workloads.filter((each) => templateOf(each).spec.volumes.some(({ secret }) => secret));
  expect(withKey.map(componentOf).sort()).toEqual(['manual', 'reconcile', 'record', 'relay', 'watch']);
  expect(objects.find(({ kind }) => kind === 'Ingress').spec).toMatchObject({
    ingressClassName: 'nginx',
    tls: [{ secretName: 'page-tls' }],
    rules: [{ host: ingress.host, http: { paths: [{ backend: { service: { name: 'bucket-reconciler-monitor' } } }] } }],
  });
});

/** Less what only Helm needs or the server makes up, and the order of lists of named things. */
function comparable(objects) {
  const IGNORED =
    /^(app.kubernetes.io\/instance|annotations|clusterIPs?|(batch.kubernetes.io\/)?(controller-uid|job-name))$/;
  const plain = (key, value) => {
    if (IGNORED.test(key)) return undefined;
    if (key === 'configMap') return { ...value, name: value.name.replace(/-\w{10}$/, '') };
    return Array.isArray(value) && value[0]?.name ? value.toSorted((a, b) => a.name.localeCompare(b.name)) : value;
  };
  return Object.fromEntries(
    objects
      .filter(({ kind }) => kind !== 'ConfigMap')
      .map(({ kind, metadata, spec = {} }) => [
        `${kind} ${metadata.name.replace(/-\d+$/, '')}`,
        JSON.parse(JSON.stringify(spec, plain)),
      ]),
  );
}

test.each([
  [[], {}],
  [['relay-tls', 'parallel'], { relay: { tlsSecret: 'bucket-reconciler-relay-tls' }, reconcile: { parallelism: 4 } }],
  [['drill'], { drill: { suspend: false } }],
])('it makes what Kustomize makes with the components %j', async (components, values) => {
  const overlay = join(temporaryDirectory('overlay'), 'kustomization.yaml');
  const up = (path: string) => `${'../'.repeat(dirname(overlay).split('/').length - 1)}${join(ROOT, path).slice(1)}`;
  const [example] = objectsIn(readProjectFile('cron/example/kustomization.yaml'));
  const kustomization = {
    resources: [up('cron/base')],
    components: components.map((name) => up(`cron/components/${name}`)),
    images: example.images,
  };
  writeFileSync(overlay, stringify(kustomization));
  const byKustomize = comparable(await admitted(await kubectl(['kustomize', dirname(overlay)])));
  expect(comparable(await admitted(await render('bucket-reconciler', values)))).toEqual(byKustomize);
});

test("the manual's command installs it and upgrades it, and its pods repair a loss", async () => {
  const nats = await startNats();
  onTestFinished(() => nats.stop());
  const stream = await nats.createStream();
  const shell = readersShell([program, cluster.program], cluster.env);
  let objects;
  async function deploy(values) {
    const pipelines = [{ bucket: BUCKET, natsUrl: nats.url, natsSubject: stream.subject }];
    const config = { endpoint: fixture.store.endpoint, grace: '0s', holdAbove: 1_000_000, pipelines };
    // With no node, nothing would end the wait.
    const command = exampleWith('docs/operations/deployment.md', 'helm upgrade').replace(' --wait --wait-for-jobs', '');
    await shell.run(command.replace('values.yaml', valuesFile({ config, ...values })));
    objects = await get('cronjobs,jobs,deployments,configmaps,secrets');
  }
  const templateNamed = (component: string) => templateOf(objects.find((each) => componentOf(each) === component));
  async function launch(component: string) {
    const pod = await startPod(templateNamed(component).spec, objects);
    onTestFinished(() => pod.kill());
    return pod;
  }
  const finish = async (component: string) => (await launch(component)).exited;

  await deploy({ relay: { replicas: 0 }, record: { replicas: 1 } });
  await create(COMPONENTS.map((component) => podOf(component, templateNamed(component))));
  expect(await finish('migrate')).toMatchObject({ code: 0 });
  const record = await launch('record');
  await record.waitForOutput(/"msg":"reading"/);
  await fixture.put('lost');
  expect(await finish('reconcile')).toMatchObject({ code: 0 });
  expect(await stream.messages()).toMatchObject([{ body: expect.stringContaining('uploads/lost') }]);

  const checksum = () => templateNamed('monitor').metadata.annotations['checksum/config'];
  const before = checksum();
  await deploy({
    image: { tag: 'later' },
    files: { 'ca.crt': tls.ca },
    prometheus: { enabled: true, labels: { release: 'p' } },
  });
  expect(checksum()).not.toBe(before);
  expect((await get('jobs')).map(({ metadata }) => metadata.name)).toEqual(['bucket-reconciler-migrate-2']);
  expect(await finish('migrate')).toMatchObject({ code: 0 });
  expect(await finish('reconcile')).toMatchObject({ code: 0 });
  expect(await stream.messages()).toHaveLength(1);

  const [{ spec: rules }] = await get('prometheusrules');
  expect([rules]).toEqual(objectsIn(readProjectFile('cron/alerts/rules.yaml')));
  const monitors = await get('servicemonitors');
  expect(monitors).toHaveLength(3);
  for (const { metadata, spec } of monitors) {
    const labels = Object.entries(spec.selector.matchLabels).map((pair) => pair.join('='));
    expect(await kubectl(['get', 'services', '-o', 'name', '-l', labels.join()])).toBe(`service/${metadata.name}\n`);
    expect(metadata.labels.release).toBe('p');
  }
});
