import { createHash } from 'node:crypto';
import type { Answer } from '../../support/http-server.js';
import type { FormatCommand, Step } from '../../support/text.js';
import { type Content, type Html, html, link } from './html.js';
import { REFRESH, REFRESH_SECONDS } from './refresh.js';
import { STYLE } from './style.js';

const hashOf = ({ source }: Html) => `'sha256-${createHash('sha256').update(source).digest('base64')}'`;

const HEADERS = {
  'content-type': 'text/html; charset=utf-8',
  'content-security-policy': [
    "default-src 'none'",
    `style-src ${hashOf(STYLE)}`,
    `script-src ${hashOf(REFRESH)}`,
    "connect-src 'self'",
    // For the empty icon, which keeps browsers from asking for one.
    'img-src data:',
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
  ].join('; '),
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-store',
};

export interface Page {
  title: string;
  body: Content;
  status?: number;
  /** A page that shows health reloads itself, so that an open tab does not keep showing an old status. */
  reloads?: boolean;
}

/**
 * `form` is placed outside the part that the script refreshes. A page without a form has no input to lose, so it simply
 * reloads.
 */
export function pageAnswer({ title, body, status = 200, reloads }: Page, form?: Html): Answer {
  const reload = html`<meta http-equiv="refresh" content="${REFRESH_SECONDS}">`;
  const page = html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
${reloads && (form ? html`<noscript>${reload}</noscript><script>${REFRESH}</script>` : reload)}
<title>${title} · bucket-reconciler</title>
<link rel="icon" href="data:,">
<style>${STYLE}</style>
</head>
<body>
<header class="row">
  <nav class="row" aria-label="Pages"><a href="./">bucket-reconciler</a><a href="gaps">Gaps</a><a href="report">Report</a></nav>
  <span class="soft">All times are UTC</span>${form}
</header>
<main>${body}</main>
</body>
</html>
`;
  return { status, body: page.source, headers: HEADERS };
}

export type Tone = 'good' | 'warn' | 'bad' | 'plain';

export const badge = (tone: Tone, label: string) => html`<span class="badge ${tone}">${label}</span>`;

export const notice = (tone: Tone, content: Content) => html`<div class="notice ${tone}">${content}</div>`;

export interface Column<Row> {
  label: string;
  cell: (row: Row) => Content;
  style?: 'wide' | 'number';
}

/** On a narrow screen each row becomes a block, and its cells show their labels. */
export function table<Row>(columns: Column<Row>[], rows: Row[], whenEmpty: string): Html {
  if (rows.length === 0) return html`<p class="soft">${whenEmpty}</p>`;
  const cells = (row: Row) =>
    columns.map(({ label, cell, style }) => html`<td class="${style}" data-label="${label}">${cell(row)}</td>`);
  return html`<table>
    <thead><tr>${columns.map(({ label, style }) => html`<th class="${style}">${label}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}</tbody>
  </table>`;
}

export function nextSteps(steps: Step[], formatCommand: FormatCommand): Content {
  return steps.map(({ purpose, args }) => html`<p><code>${formatCommand(args)}</code> <small># ${purpose}</small></p>`);
}

export const pipelineLink = (pipeline: string) => html`<a href="${link('./', { pipeline })}">${pipeline}</a>`;

/** A collapsed section. The refresh script uses the id to keep it open. */
export const folded = (id: string, summary: string, content: Content) =>
  html`<details id="${id}"><summary id="${id}:summary">${summary}</summary>${content}</details>`;
