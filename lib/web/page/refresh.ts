import { html } from './html.js';

export const REFRESH_SECONDS = 60;

/**
 * The pages' only script. It replaces <main> and leaves the form above it alone, so that nothing typed is lost. If the
 * monitor does not respond, it shows "Status unknown", so that an open tab does not keep showing a healthy status.
 */
export const REFRESH = html`
const UNKNOWN = '<title>Status unknown</title><main><h1 class="bad">Status unknown</h1>' +
  '<p>The monitor does not answer. This page tries again every minute.</p></main>';
const parse = (source) => new DOMParser().parseFromString(source, 'text/html');
setInterval(async () => {
  const address = location.origin + location.pathname + location.search;
  const answer = fetch(address, { signal: AbortSignal.timeout(30000) }).then((response) => response.text());
  const source = await answer.catch(() => '');
  const fresh = parse(source.includes(' · bucket-reconciler</title>') ? source : UNKNOWN);
  const old = document.querySelector('main');
  const main = fresh.querySelector('main');
  for (const { id } of old.querySelectorAll('details[open]')) fresh.getElementById(id)?.setAttribute('open', '');
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  old.replaceWith(main);
  document.title = fresh.title;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}, ${REFRESH_SECONDS * 1000});
`;
