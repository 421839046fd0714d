import { start } from '../services/binary.js';

/** The built `monitor` on a free port. The caller ends it with `kill()`. */
export async function startMonitor(env: Record<string, string | undefined>, args: string[] = []) {
  const child = start(['monitor', ...(args.includes('--listen') ? [] : ['--listen', '127.0.0.1:0']), ...args], { env });
  await child.waitForOutput(/"msg":"listening"/);
  const url = /"url":"(.*?)"/.exec(child.output())?.[1] as string;
  async function get(path: string, init?: RequestInit) {
    const response = await fetch(url + path, init);
    return { status: response.status, headers: response.headers, body: await response.text() };
  }
  return Object.assign(child, { url, get });
}
