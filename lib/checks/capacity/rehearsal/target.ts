import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

/** Decides one attempt. The event counts as delivered when the status is 2xx. */
export type Answer = (key: string, response: ServerResponse) => number | Promise<number>;

export const accept: Answer = () => 200;

/** A webhook on loopback. While down it resets connections and keeps its port, which nobody else can then take. */
export class Target {
  /** When each key was first accepted, on the `performance` clock. */
  readonly delivered = new Map<string, number>();
  answer: Answer | 'down' = accept;
  private readonly server = createServer((request, response) => {
    this.handle(request, response).catch(() => response.destroy());
  });

  async listen(): Promise<string> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/events`;
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private async handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { answer } = this;
    if (answer === 'down') return void request.socket.resetAndDestroy();
    const body = await text(request);
    const key = body ? decodeURIComponent(JSON.parse(body).Records[0].s3.object.key) : '';
    const status = await answer(key, response);
    if (key && status < 300 && !this.delivered.has(key)) this.delivered.set(key, performance.now());
    response.writeHead(status).end();
  }
}
