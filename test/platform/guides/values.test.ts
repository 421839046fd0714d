import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { ROOT, readProjectFile } from '../../deploy/files.js';
import { runProgram, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { componentOf } from '../deploy/cluster.js';
import { startPod, templateOf } from '../deploy/kubelet.js';
import { withBroker, withoutEvents, withTable, withWebhook } from './situations.js';

function secretsFor({ store, db, secrets }) {
  const keys = { S3_ACCESS_KEY: store.accessKey, S3_SECRET_KEY: store.secretKey };
  const database = { migrator: db.url, writer: db.url, monitor: db.url };
  const all = { database, store: keys, drill: keys, sink: secrets, tokens: { relay: 'r', monitor: 'm' } };
  return Object.entries(all).map(([name, values]) => ({
    kind: 'Secret',
    metadata: { name: `bucket-reconciler-${name}` },
    data: Object.fromEntries(Object.entries(values).map(([key, value]) => [key, btoa(value)])),
  }));
}

test.each([
  ['table', withTable, ['monitor']],
  ['broker', withBroker, ['monitor']],
  ['webhook', withWebhook, ['monitor', 'relay']],
  ['no-events', withoutEvents, ['monitor']],
])(
  "with the values of the guide %s, each of the chart's pods works, and a loss is repaired",
  async (name, setUp, running) => {
    const world = await setUp();
    const [, values] = /```yaml\n(.*?)```/s.exec(readProjectFile(`docs/guides/${name}.md`));
    const args = ['template', 'bucket-reconciler', join(ROOT, 'cron/chart'), '-f', '-', '--set', 'config.grace=0s'];
    const options = { stdin: world.own(values), env: { HOME: temporaryDirectory('helm') } };
    const rendered = parseAllDocuments(await runProgram(await findProgram('helm'), args, options));
    const objects = [...rendered.map((document) => document.toJS()), ...secretsFor(world)];
    async function launch(component: string) {
      const pod = await startPod(templateOf(objects.find((each) => componentOf(each) === component)).spec, objects);
      onTestFinished(() => pod.kill());
      return pod;
    }
    const finish = async (component: string) =>
      expect(await (await launch(component)).exited, component).toMatchObject({ code: 0 });

    await finish('migrate');
    const deployed = objects.filter(({ kind, spec }) => kind === 'Deployment' && spec.replicas > 0).map(componentOf);
    expect(deployed.sort()).toEqual(running);
    for (const component of deployed) await (await launch(component)).waitForOutput(/"msg":"listening"/);

    await world.lose('lost');
    await finish('reconcile');
    expect(await world.received()).toEqual(['lost']);
    await finish('prune');

    const drill = await launch('drill');
    await drill.waitForOutput(/waiting up to/);
    await finish('reconcile');
    expect(await drill.exited).toMatchObject({ code: 0 });
  },
);
