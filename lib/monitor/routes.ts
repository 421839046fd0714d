import type { Config } from '../config/settings.js';
import type { Database } from '../ledger/database.js';
import type { Handler } from '../support/http-server.js';
import { ASK_FOR_TOKEN, isAuthorized } from './authorize.js';

export interface Monitor {
  config: Config;
  /** The pipeline that `--pipeline` names. */
  only: string | undefined;
  db: Database;
}

export function monitorRoutes(monitor: Monitor): Handler {
  return async ({ method, headers }, url) => {
    if (method !== 'GET' && method !== 'HEAD')
      return { status: 405, body: 'the monitor is read-only: use GET\n', headers: { allow: 'GET, HEAD' } };
    // A probe has no token, and a restart would not mend Postgres.
    if (url.pathname === '/healthz') return { status: 200, body: 'ok\n' };
    if (!isAuthorized(headers.authorization, monitor.config.monitorToken)) return ASK_FOR_TOKEN;
    switch (url.pathname) {
      default:
        return { status: 404, body: 'the routes are /, /metrics and /healthz\n' };
    }
  };
}
