import { createHmac } from 'node:crypto';
import { compareKeys } from '../model/keys.js';
import type { Exchange } from '../support/http-client.js';
import { sha256 } from '../support/text.js';

export interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string | undefined;
}

const EMPTY_HASH = sha256('');

const hmac = (key: string | Buffer, text: string) => createHmac('sha256', key).update(text).digest();

/** Sorted by name, and not as whole pairs: `a-b=` comes after `a=`. */
function canonicalQuery(query: string): string {
  const nameOf = (pair: string) => pair.slice(0, pair.indexOf('='));
  return query
    .split('&')
    .sort((a, b) => compareKeys(nameOf(a), nameOf(b)))
    .join('&');
}

/**
 * Gives a function that adds Signature Version 4 to a request whose path is encoded and whose header names are in lower
 * case. The SDKs' signers take longer to load than a small run takes to list.
 */
export function signer(): (exchange: Exchange, credentials: Credentials, region: string, at: number) => Exchange {
  let derived = { from: '', key: '' as Buffer | string };
  return (exchange, { accessKeyId, secretAccessKey, sessionToken }, region, at) => {
    const time = new Date(at).toISOString().replace(/[-:]|\.\d+/g, '');
    const scope = `${time.slice(0, 8)}/${region}/s3/aws4_request`;
    if (derived.from !== scope + secretAccessKey) {
      const key = scope.split('/').reduce<Buffer | string>(hmac, `AWS4${secretAccessKey}`);
      derived = { from: scope + secretAccessKey, key };
    }
    const hash = exchange.body ? sha256(exchange.body) : EMPTY_HASH;
    const headers: Record<string, string> = { ...exchange.headers, 'x-amz-content-sha256': hash, 'x-amz-date': time };
    if (sessionToken) headers['x-amz-security-token'] = sessionToken;

    const names = Object.keys(headers).sort();
    const [path, query = ''] = exchange.path.split('?');
    const lines = names.map((name) => `${name}:${headers[name]}\n`).join('');
    const request = [exchange.method, path, canonicalQuery(query), lines, names.join(';'), hash].join('\n');
    const signature = hmac(derived.key, `AWS4-HMAC-SHA256\n${time}\n${scope}\n${sha256(request)}`).toString('hex');
    headers.authorization = `AWS4-HMAC-SHA256 Credential=${accessKeyId}/${scope}, SignedHeaders=${names.join(';')}, Signature=${signature}`;
    return { ...exchange, headers };
  };
}
