import { SQSClient } from '@aws-sdk/client-sqs';
import type { SinkSettings } from '../config/settings.js';
import { publicUrl } from '../support/errors.js';
import { awsClientOptions } from './aws-client.js';
import type { Service } from './aws-errors.js';

export interface Queue {
  client: SQSClient;
  url: string;
  /** For people. */
  name: string;
  fifo: boolean;
  service: Service;
}

/** The size of a request's body, or of a part of it. */
export const jsonBytes = (value: unknown) => Buffer.byteLength(JSON.stringify(value));

/** Makes no request. `setting` is where the URL came from, and `actions` what will be done with it, for errors. */
export async function connectQueue(settings: SinkSettings, queueUrl: string, setting: string, actions: string) {
  const url = publicUrl(queueUrl).replace(/\/+$/, '');
  const options = await awsClientOptions(settings, new URL(url).origin);
  return {
    client: new SQSClient(options),
    url,
    name: `queue ${url}`,
    fifo: url.endsWith('.fifo'),
    service: { noun: 'queue', nameSetting: setting, endpointSetting: setting, actions, region: options.region },
  } satisfies Queue;
}
