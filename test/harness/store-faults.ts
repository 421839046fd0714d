import { type Behaviour, startGateway, type Upstream } from '../services/gateway.js';

export interface StoreCall {
  /** Of a HEAD. */
  key: string | undefined;
  /** Of a listing. */
  query: URLSearchParams | undefined;
  isHealthCheck: boolean;
  asksForRules: boolean;
}

type Fault = (call: StoreCall, forward: Parameters<Behaviour>[1]) => ReturnType<Behaviour> | undefined;

/** As MinIO answers, also to a HEAD, which has no body. */
export const storeError = (status: number, code: string) => ({
  status,
  headers: { 'x-minio-error-code': code, 'x-amz-request-id': '1' },
  body: `<Error><Code>${code}</Code></Error>`,
});

/** A gateway before a real store, whose `fault` may answer in the store's place. */
export async function faultyStore(endpoint: Upstream) {
  const gateway = await startGateway(endpoint);
  const calls: StoreCall[] = [];
  let fault: Fault | undefined;
  gateway.behave(async ({ method, path }, forward) => {
    const url = new URL(path, gateway.url);
    // A gateway forwards whole replies, and the live stream's has no end.
    if (url.searchParams.has('events')) return storeError(501, 'NotImplemented');
    const key = method === 'HEAD' ? decodeURIComponent(path.split('?')[0].replace(/^\/[^/]*\//, '')) : undefined;
    const query = ['encoding-type', 'max-buckets'].some((name) => url.searchParams.has(name))
      ? url.searchParams
      : undefined;
    const isHealthCheck = url.pathname === '/minio/health/cluster';
    const call = { key, query, isHealthCheck, asksForRules: url.searchParams.has('notification') };
    calls.push(call);
    return (await fault?.(call, forward)) ?? forward();
  });
  /** With no argument, the store is itself again. */
  const meddle = (next?: Fault) => {
    fault = next;
  };
  return { url: gateway.url, stop: gateway.stop, calls, meddle };
}
