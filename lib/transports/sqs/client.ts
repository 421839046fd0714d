import { GetQueueAttributesCommand, SQSClient } from '@aws-sdk/client-sqs';
import type { SinkAccess } from '../../config/settings.js';
import { publicUrl } from '../../support/errors.js';
import { type HttpClient, httpClient } from '../../support/http-client.js';
import { fieldsOf, tryParseJson } from '../../support/json.js';
import { readCaFile } from '../../support/text-file.js';
import { awsClientOptions, awsRejection, type Service, unconfirmed } from '../aws.js';
import { excerpt, limitsOf, networkRejection, within } from '../network.js';
import type { SinkFinding } from '../sink.js';
import { unusable } from '../sink.js';

interface Queue {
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
export async function connectQueue(settings: SinkAccess, queueUrl: string, setting: string, actions: string) {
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

export async function inspectQueue(queue: Queue, settings: SinkAccess): Promise<SinkFinding[]> {
  const health = settings.profile === 'shared-sqs' ? [sharedSqsHealth(queue, settings)] : [];
  return (await Promise.all([attributeFindings(queue, settings), ...health])).flat();
}

async function attributeFindings(queue: Queue, settings: SinkAccess): Promise<SinkFinding[]> {
  const service = { ...queue.service, actions: 'sqs:GetQueueAttributes' };
  const command = new GetQueueAttributesCommand({ QueueUrl: queue.url, AttributeNames: ['All'] });
  try {
    const { Attributes } = await within(limitsOf(settings).timeoutMs, (abortSignal) =>
      queue.client.send(command, { abortSignal }),
    );
    if (!Attributes) throw unconfirmed(service);
    return [
      { name: 'queue', result: 'pass', detail: `${queue.url} is a ${queue.fifo ? 'FIFO' : 'standard'} queue` },
      redriveFinding(Attributes.RedrivePolicy),
    ];
  } catch (error) {
    return [unusable('queue', queue.url, awsRejection(error, service).message)];
  }
}

function redriveFinding(policy: string | undefined): SinkFinding {
  const name = 'redrive policy';
  const { deadLetterTargetArn, maxReceiveCount } = jsonFields(policy);
  if (!deadLetterTargetArn) {
    const detail = 'none: a message that the consumer cannot handle comes back until it expires; set a RedrivePolicy';
    return { name, result: 'warn', detail };
  }
  return { name, result: 'pass', detail: excerpt(`after ${maxReceiveCount} receives, to ${deadLetterTargetArn}`) };
}

async function sharedSqsHealth(queue: Queue, settings: SinkAccess): Promise<SinkFinding> {
  const name = 'shared-sqs health';
  const url = new URL('/health', queue.url);
  let client: HttpClient | undefined;
  try {
    client = httpClient(url, await readCaFile(settings.sinkCaFile, 'sinkCaFile'));
    const { exchange } = client;
    const { status, body } = await within(limitsOf(settings).timeoutMs, (signal) =>
      exchange({ method: 'GET', path: url.pathname, signal }),
    );
    if (status !== 200) return { name, result: 'fail', detail: `${url} answered HTTP ${status}; check the service` };
    const { status: state = 'ok', version = 'not given' } = jsonFields(body.toString());
    const result = /^(ok|up|healthy|pass)$/i.test(String(state)) ? 'pass' : 'warn';
    return { name, result, detail: excerpt(`${url} answered ${state}, version ${version}`) };
  } catch (error) {
    return { name, result: 'fail', detail: `${url}: ${networkRejection(error, 'QUEUE_URL').message}` };
  } finally {
    client?.close();
  }
}

const jsonFields = (text = '') => fieldsOf(tryParseJson(text)?.value);
