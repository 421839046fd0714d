import { type Answer, isOneOf } from '../support/http-server.js';

/** A scraper sends the token as a bearer token; a browser as the password of Basic, with any user name. */
function tokenOf(authorization: string): string {
  const [, scheme = '', credentials = ''] = /^(bearer|basic) +(.*)$/i.exec(authorization) ?? [];
  if (scheme.toLowerCase() !== 'basic') return credentials;
  const pair = Buffer.from(credentials, 'base64').toString();
  return pair.slice(pair.indexOf(':') + 1);
}

export function isAuthorized(authorization: string | undefined, tokens: string[] | undefined): boolean {
  return !tokens || isOneOf(tokenOf(authorization ?? ''), tokens);
}

export const ASK_FOR_TOKEN: Answer = {
  status: 401,
  body: 'wrong or missing token: send monitorToken as a bearer token, or as the password with any user name\n',
  headers: { 'www-authenticate': 'Basic realm="bucket-reconciler", charset="UTF-8"' },
};
