import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { SendMessageBatchCommand } from '@aws-sdk/client-sqs';

/** GoAWS lists a batch's results under names of its own, which the SDK would discard. This renames them first. */
export function understandGoAws(command: SendMessageBatchCommand): SendMessageBatchCommand {
  command.middlewareStack.add(
    (next) => async (request) => {
      const result = await next(request);
      const response = result.response as { body: Readable };
      response.body = Readable.from([Buffer.from(standardReply(await text(response.body)))]);
      return result;
    },
    { step: 'deserialize', priority: 'low' },
  );
  return command;
}

function standardReply(body: string): string {
  try {
    const { SendMessageBatchResultEntry: Successful, BatchResultErrorEntry: Failed } = JSON.parse(body);
    return Successful || Failed ? JSON.stringify({ Successful, Failed }) : body;
  } catch {
    return body;
  }
}
