import type { Config } from '../config/settings.js';
import type { Database } from '../ledger/database.js';
import type { Handler } from '../support/http-server.js';
import { ASK_FOR_TOKEN, isAuthorized } from './authorize.js';
import { metricsRoute } from './metrics.js';
import { explainPage } from './page/explain-page.js';
import { gapsPage } from './page/gap-list.js';
import { overviewPage } from './page/overview.js';
import { answerWithPage } from './page/pages.js';

export interface Monitor {
  config: Config;
  /** The pipeline that `--pipeline` names. */
  only: string | undefined;
  db: Database;
}

export function monitorRoutes(monitor: Monitor): Handler {
  const scope = { configured: monitor.config.pipelines.map(({ name }) => name), only: monitor.only };
  const scrape = metricsRoute(monitor);
  return async ({ method, headers }, url) => {
    if (method !== 'GET' && method !== 'HEAD')
      return { status: 405, body: 'the monitor is read-only: use GET\n', headers: { allow: 'GET, HEAD' } };
    // A probe has no token, and a restart would not mend Postgres.
    if (url.pathname === '/healthz') return { status: 200, body: 'ok\n' };
    if (!isAuthorized(headers.authorization, monitor.config.monitorToken)) return ASK_FOR_TOKEN;
    switch (url.pathname) {
      case '/':
        return answerWithPage(monitor.db, scope, url.searchParams, overviewPage);
      case '/gaps':
        return answerWithPage(monitor.db, scope, url.searchParams, gapsPage);
      case '/explain':
        return answerWithPage(monitor.db, scope, url.searchParams, explainPage);
      case '/metrics':
        return scrape();
      default:
        return { status: 404, body: 'the routes are /, /gaps, /explain, /metrics and /healthz\n' };
    }
  };
}
