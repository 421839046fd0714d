import { join } from 'node:path';
import { Document, isScalar, parseAllDocuments, visit } from 'yaml';
import { ALL_SETTINGS, variableOf } from '../../lib/config/layers.js';
import { PROCESS_SETTINGS } from '../../lib/config/settings.js';
import { runProgram, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';
import { ROOT, readProjectFile } from './files.js';

// The files in cron/ that are made from the chart, or for it. Each function gives their texts by path.

const NAME = 'bucket-reconciler';
const headOf = (source: string) => `# Generated from ${source} by "npm run manifests". Do not edit it.\n`;

/** With each short list or mapping of plain values on one line. */
function yamlOf(value: unknown): string {
  const document = new Document(value, { aliasDuplicateObjects: false });
  visit(document, {
    // Kubernetes reads YAML 1.1, where a colon can end a plain value.
    Scalar(_, node) {
      if (String(node.value).includes(':')) node.type = 'QUOTE_DOUBLE';
    },
    Collection(_, node) {
      const isFlat = node.items.every((item) => isScalar(item) || isScalar(item.value));
      node.flow = isFlat && JSON.stringify(node).length < 100 && node !== document.contents;
    },
  });
  return document.toString({ lineWidth: 0 });
}

/** What the chart checks its `config` against. */
export function settingsFile() {
  const settings = Object.entries(ALL_SETTINGS).flatMap(([name, { secret, alias }]) => {
    const process = name in PROCESS_SETTINGS;
    if (!secret) return [[name, { process }]];
    // A URL is a secret only if it has a login.
    const own = { process, [name.endsWith('Url') ? 'url' : 'secret']: true, variable: alias ?? variableOf(name) };
    return [
      [name, own],
      [`${name}File`, { process }],
    ];
  });
  return { 'cron/chart/settings.yaml': headOf('lib/config/settings.ts') + yamlOf(Object.fromEntries(settings)) };
}

export function ruleFiles() {
  const rules = readProjectFile('cron/chart/rules.yaml');
  const head = headOf('cron/chart/rules.yaml');
  const metadata = { name: NAME, labels: { 'app.kubernetes.io/name': NAME } };
  const object = yamlOf({ apiVersion: 'monitoring.coreos.com/v1', kind: 'PrometheusRule', metadata });
  return {
    'cron/alerts/rules.yaml': head + rules,
    'cron/alerts/prometheus-rule.yaml': `${head}${object}spec:\n${rules.replace(/^(?=.)/gm, '  ')}`,
  };
}

/** Leaves out what only Helm needs. An overlay gives the image its tag, and Kustomize restarts pods when its ConfigMap changes. */
function withoutHelm(key: string, value) {
  if (key === 'app.kubernetes.io/instance' || key === 'checksum/config') return undefined;
  if (key === 'annotations' && Object.keys(value).every((name) => name === 'checksum/config')) return undefined;
  return key === 'image' ? NAME : value;
}

function fileOf({ kind, metadata }): string {
  if (kind === 'ServiceAccount') return 'accounts.yaml';
  if (kind === 'NetworkPolicy') return 'network-policy.yaml';
  return `${metadata.name.slice(NAME.length + 1) || 'reconcile'}.yaml`;
}

/** The Kustomize base: what the chart makes with its defaults. */
export async function baseFiles() {
  const args = ['template', NAME, join(ROOT, 'cron/chart')];
  const rendered = await runProgram(await findProgram('helm'), args, { env: { HOME: temporaryDirectory('helm') } });
  const objects = parseAllDocuments(rendered)
    .map((document) => JSON.parse(JSON.stringify(document.toJS(), withoutHelm)))
    .filter(({ kind }) => kind !== 'ConfigMap');

  // With no revision in its name, the Job is deleted before each apply, or replaced by Flux.
  const { metadata } = objects.find(({ kind }) => kind === 'Job');
  metadata.name = `${NAME}-migrate`;
  metadata.annotations['kustomize.toolkit.fluxcd.io/force'] = 'enabled';

  const names = [...new Set(objects.map(fileOf))].sort();
  const kustomization = { apiVersion: 'kustomize.config.k8s.io/v1beta1', kind: 'Kustomization', resources: names };
  const textOf = (documents) => headOf('cron/chart') + documents.map(yamlOf).join('---\n');
  return Object.fromEntries([
    ['cron/base/kustomization.yaml', textOf([kustomization])],
    ...names.map((name) => [`cron/base/${name}`, textOf(objects.filter((each) => fileOf(each) === name))]),
  ]);
}
