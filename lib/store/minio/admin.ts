import * as z from 'zod';
import type { Store } from '../store.js';

export interface MinioNode {
  name: string;
  /** Such as `RELEASE.2025-01-20T14-49-07Z`. Absent when the node does not answer. */
  release?: string;
  commit?: string;
  /** Only the variables that decide how events are queued. */
  environment?: Record<string, string>;
}

export interface MinioInfo {
  deploymentId: string | undefined;
  nodes: MinioNode[];
  /** The ARNs of the notification targets that the answering node has loaded. */
  targets: string[];
}

const infoReply = z.object({
  deploymentID: z.string().optional(),
  sqsARN: z.array(z.string()).nullish(),
  servers: z
    .array(
      z.object({
        endpoint: z.string(),
        version: z.string().optional(),
        commitID: z.string().optional(),
        minio_env_vars: z.record(z.string(), z.string()).nullish(),
      }),
    )
    .min(1),
});

/** The only variables that are passed on, because others in the reply hold tokens in plain text. */
const DELIVERY_VARIABLE = /^MINIO_(API_SYNC_EVENTS$|NOTIFY_WEBHOOK_(ENABLE|QUEUE_DIR|QUEUE_LIMIT))/;

/** MinIO builds report only the timestamp of their release tag, some with colons and some with dashes. */
function releaseOf(version: string): string {
  return /^\d{4}-\d\d-\d\dT/.test(version) ? `RELEASE.${version.replaceAll(':', '-')}` : version;
}

/** Every node's build and settings, or why they are unavailable. It needs the read-only permission admin:ServerInfo. */
export async function readMinioInfo(store: Store): Promise<MinioInfo | { refused: string }> {
  if (!store.traits.hasAdminApi) return { refused: `the store at ${store.http.endpoint} does not answer like MinIO` };
  const { status, body } = await store.http.request({
    method: 'GET',
    path: '/minio/admin/v3/info',
    action: 'admin:ServerInfo',
    accept: [400, 403, 404, 405, 426, 501],
  });
  if (status === 403) return { refused: 'the admin API refused the access key: allow it admin:ServerInfo' };
  let reply: z.output<typeof infoReply>;
  try {
    reply = infoReply.parse(JSON.parse(body.toString()));
  } catch {
    return { refused: `/minio/admin/v3/info answered ${status} with no list of nodes: let that path through to MinIO` };
  }
  const nodes = reply.servers.map(({ endpoint, version, commitID, minio_env_vars: variables }) => ({
    name: endpoint,
    release: version ? releaseOf(version) : undefined,
    commit: commitID,
    environment: variables
      ? Object.fromEntries(Object.entries(variables).filter(([name]) => DELIVERY_VARIABLE.test(name)))
      : undefined,
  }));
  return {
    nodes: nodes.sort((a, b) => a.name.localeCompare(b.name)),
    targets: reply.sqsARN ?? [],
    deploymentId: reply.deploymentID,
  };
}

export async function readDeploymentId(store: Store): Promise<string | undefined> {
  const info = await readMinioInfo(store);
  return 'refused' in info ? undefined : info.deploymentId;
}
