import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { start } from '../../services/binary.js';
import { freePort, temporaryDirectory } from '../../services/process.js';

/** The pod template of a Deployment, a Job or a CronJob. */
export const templateOf = ({ spec }) => (spec?.jobTemplate?.spec ?? spec)?.template;

/**
 * Does a node's part for one pod: runs the built binary with the container's arguments, environment and files, which
 * come from the ConfigMaps and Secrets in `objects`. Mounts move into a scratch folder, and ports onto loopback.
 */
export async function startPod({ containers: [container], volumes }, objects) {
  function dataOf(kind: string, name: string): Record<string, string> {
    const found = objects.find((each) => each.kind === kind && each.metadata.name === name);
    if (!found) throw new Error(`The pod needs the ${kind} ${name}.`);
    const decode = (value) => (kind === 'Secret' ? Buffer.from(value, 'base64').toString() : value);
    return Object.fromEntries(Object.entries(found.data ?? {}).map(([key, value]) => [key, decode(value)]));
  }

  const root = temporaryDirectory('pod');
  for (const { name, mountPath } of container.volumeMounts) {
    const { configMap, secret } = volumes.find((volume) => volume.name === name);
    const files = configMap ? dataOf('ConfigMap', configMap.name) : dataOf('Secret', secret.secretName);
    mkdirSync(join(root, mountPath), { recursive: true });
    for (const [file, content] of Object.entries(files)) writeFileSync(join(root, mountPath, file), content);
  }

  const expand = (text: string) =>
    text.replace(/\$\$|\$\((\w+)\)/g, (found, name) => (name ? (env[name] ?? found) : '$'));
  const env = Object.assign({}, ...(container.envFrom ?? []).map(({ secretRef }) => dataOf('Secret', secretRef.name)));
  for (const { name, value, valueFrom } of container.env) {
    const reference = valueFrom?.secretKeyRef;
    const text = reference ? dataOf('Secret', reference.name)[reference.key] : expand(value);
    if (text === undefined) throw new Error(`The Secret ${reference.name} has no ${reference.key}.`);
    env[name] = text.startsWith('/') ? join(root, text) : text;
  }

  const port = await freePort();
  const declared = `0.0.0.0:${container.ports?.[0].containerPort}`;
  const args = container.args.map((arg) => (arg === declared ? `127.0.0.1:${port}` : expand(arg)));
  if (args.some((arg) => arg.startsWith('0.0.0.0'))) throw new Error('It listens on a port that it does not declare.');
  return Object.assign(start(args, { env }), { port });
}
