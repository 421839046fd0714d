import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS, NODE_REGION_CONFIG_OPTIONS } from '@smithy/core/config';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { readCaFile } from '../config/ca-file.js';
import type { SinkSettings } from '../config/settings.js';
import { UsageError } from '../support/errors.js';
import { NO_CREDENTIALS } from './aws-errors.js';
import { limitsOf } from './profiles.js';
import { Rejection } from './transport.js';

// The SDK would print eight lines about its own future releases into our JSON log.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

/** What the SQS and Kinesis clients share. Retries and time limits are ours, so the SDK makes one attempt. */
export async function awsClientOptions(settings: SinkSettings, endpoint: string | undefined) {
  const agent = { keepAlive: true, maxSockets: Number.POSITIVE_INFINITY };
  const ca = await readCaFile(settings.sinkCaFile, 'sinkCaFile');
  return {
    endpoint,
    region: await regionOf(settings, endpoint),
    credentials: credentialsOf(settings),
    maxAttempts: 1,
    // Kinesis would otherwise speak HTTP/2, which only AWS accepts.
    requestHandler: new NodeHttpHandler({ httpAgent: agent, httpsAgent: { ...agent, ca } }),
  };
}

/** An AWS endpoint accepts no region but its own. The SDK's last resort, the instance metadata service, is left out. */
async function regionOf(settings: SinkSettings, endpoint: string | undefined): Promise<string> {
  const host = endpoint ? new URL(endpoint).hostname : '';
  const inHost = /(?:^|\.)([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:(?:vpce\.|queue\.)?amazonaws\.com(?:\.cn)?|api\.aws)$/.exec(
    host,
  );
  const fallback = process.env.AWS_DEFAULT_REGION || limitsOf(settings).defaultRegion;
  const region =
    settings.sinkRegion ??
    inHost?.[1] ??
    (await loadConfig({ ...NODE_REGION_CONFIG_OPTIONS, default: fallback }, NODE_REGION_CONFIG_FILE_OPTIONS)());
  if (region && !/^[a-z\d]([a-z\d-]*[a-z\d])?$/i.test(region)) {
    throw new UsageError(`${JSON.stringify(region)} is not a region: set sinkRegion to one such as us-east-1`);
  }
  return region || fallback;
}

/** Nothing means the SDK's chain. */
function credentialsOf({ sinkAccessKey, sinkSecretKey, profile }: SinkSettings) {
  if (sinkAccessKey && sinkSecretKey) return { accessKeyId: sinkAccessKey, secretAccessKey: sinkSecretKey };
  if (profile !== 'shared-sqs') return undefined;
  // A tenant's keys are never those of the machine's role or of a profile that happens to be there.
  return async () => {
    const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = process.env;
    if (!accessKeyId || !secretAccessKey) throw new Rejection('broken', NO_CREDENTIALS);
    return { accessKeyId, secretAccessKey };
  };
}
