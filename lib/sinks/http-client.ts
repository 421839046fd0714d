import http from 'node:http';
import https from 'node:https';

const KEPT_BYTES = 64 * 1024;

export interface HttpReply {
  status: number;
  headers: http.IncomingHttpHeaders;
  /** Its start. */
  body: string;
}

/** Requests to one URL over kept connections. It follows no redirect. */
export function httpClient(url: URL, ca: string | undefined) {
  const protocol = url.protocol === 'https:' ? https : http;
  const agent = new protocol.Agent({ keepAlive: true, ca });
  return {
    async request(options: http.RequestOptions, body?: string): Promise<HttpReply> {
      const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
        protocol
          .request(url, { ...options, agent }, resolve)
          .on('error', reject)
          .end(body);
      });
      let kept = Buffer.alloc(0);
      for await (const chunk of response) {
        kept = Buffer.concat([kept, chunk]);
        if (kept.length > KEPT_BYTES) break;
      }
      return { status: response.statusCode ?? 0, headers: response.headers, body: kept.toString() };
    },
    close: () => agent.destroy(),
  };
}
