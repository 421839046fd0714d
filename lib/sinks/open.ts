import type { Pipeline } from '../config/settings.js';
import { UsageError } from '../support/errors.js';
import { Dispatcher } from './dispatcher.js';
import { limitsOf } from './profiles.js';
import type { Sink } from './sink.js';
import type { Transport } from './transport.js';

/** The pipeline's sink. It makes no request, and loads only the SDK that this destination needs. */
export async function openSink(pipeline: Pipeline): Promise<Sink> {
  return new Dispatcher(await transportOf(pipeline), limitsOf(pipeline));
}

async function transportOf(pipeline: Pipeline): Promise<Transport<unknown>> {
  const { name, queueUrl, streamName, webhookUrl } = pipeline;
  if (queueUrl) return (await import('./queue.js')).queueTransport(pipeline, queueUrl);
  if (streamName) return (await import('./stream.js')).streamTransport(pipeline, streamName);
  if (webhookUrl) return (await import('./webhook.js')).webhookTransport(pipeline, webhookUrl);
  throw new UsageError(
    `pipeline ${name} has no sink: set QUEUE_URL, RECONCILER_STREAM_NAME or RECONCILER_WEBHOOK_URL, or the same in the --config file`,
  );
}
