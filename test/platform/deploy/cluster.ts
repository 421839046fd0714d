import { expect } from 'vitest';
import type { Certificates } from '../../services/certificates.js';
import type { Kubernetes } from '../../services/kubernetes.js';
import { type Fixture, keysOf } from './fixture.js';
import { templateOf } from './kubelet.js';

export const NAMESPACE = 'bucket-reconciler';
export const COMPONENTS = ['drill', 'manual', 'migrate', 'monitor', 'prune', 'reconcile', 'record', 'relay', 'watch'];

export const componentOf = (workload) => templateOf(workload)?.metadata.labels['app.kubernetes.io/component'];

export const podOf = (name: string, { metadata, spec }) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name, labels: metadata.labels },
  spec,
});

/** Commands that must succeed, in a cluster that may start later. */
export function clientOf(cluster: () => Kubernetes, namespace = NAMESPACE) {
  async function kubectl(args: string[], input?: object): Promise<string> {
    const outcome = await cluster().kubectl(['-n', namespace, ...args], input && JSON.stringify(input));
    expect(outcome).toMatchObject({ code: 0, stderr: '' });
    return outcome.stdout;
  }
  const create = (items: object[]) => kubectl(['create', '-f', '-'], { apiVersion: 'v1', kind: 'List', items });
  return {
    kubectl,
    create,
    get: async (kinds: string) => JSON.parse(await kubectl(['get', kinds, '-o', 'json'])).items,
    async defineOperatorKinds() {
      await create(['PrometheusRule', 'PodMonitor', 'ServiceMonitor'].map(operatorKind));
      await kubectl(['wait', '--for=condition=Established', '--timeout=90s', '--all', 'crd']);
    },
  };
}

export function secretsOf(fixture: Fixture, tls: Certificates) {
  const { urlOf } = fixture.db;
  return Object.entries({
    database: { migrator: urlOf('migrator'), writer: urlOf('writer'), monitor: urlOf('monitor') },
    store: keysOf('minio-watch'),
    drill: keysOf('store-drill'),
    sink: { RECONCILER_SINK_ACCESS_KEY: 'sink-key', RECONCILER_SINK_SECRET_KEY: 'sink-secret' },
    tokens: { relay: 'relay-token', monitor: 'monitor-token' },
    'relay-tls': { 'tls.crt': tls.cert, 'tls.key': tls.key },
  }).map(([name, stringData]) => ({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: `bucket-reconciler-${name}` },
    stringData,
  }));
}

/** Stands in for the Prometheus Operator's definition, and accepts any content. */
function operatorKind(kind: string) {
  const [plural, group] = [`${kind.toLowerCase()}s`, 'monitoring.coreos.com'];
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name: 'v1', served: true, storage: true, schema }];
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: 'Namespaced', names: { kind, plural }, versions },
  };
}
