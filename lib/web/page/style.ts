import { html } from './html.js';

export const STYLE = html`
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --text: #1b2230; --soft: #596374; --line: #dfe3e9;
  --hatch: #aab2bf; --good: #14753c; --good-tint: #e3f5e9; --good-mark: #3aa968; --bad: #be2323; --bad-tint: #fdeceb;
  --warn: #8a5300; --warn-tint: #fdf1d9; --warn-mark: #e59a1b; --accent: #235fc9; --mark: #4a82e4 }
@media (prefers-color-scheme: dark) {
  :root { --page: #0e1218; --card: #171d26; --text: #e5e9f0; --soft: #9ca7b8; --line: #2b3442; --hatch: #566275;
    --good: #62d492; --good-tint: #13301f; --good-mark: #35a065; --bad: #ff8d85; --bad-tint: #3a1a1b;
    --warn: #f2bd5c; --warn-tint: #372a11; --warn-mark: #e0a030; --accent: #86b3ff; --mark: #5a92f0 }
}
* { box-sizing: border-box }
body { max-width: 1200px; margin: 0 auto; padding: 0 24px 40px; background: var(--page); color: var(--text);
  font: 14px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
a { color: var(--accent); text-decoration: none }
a:hover { text-decoration: underline }
h1, h2, h3, p, dl, dd, ol, figure { margin: 0 }
h1 { font-size: 22px }
h2 { font-size: 17px }
code, .key { font-family: ui-monospace, Menlo, Consolas, monospace; font-size: .92em; white-space: pre-wrap }
h1.key { font-size: 18px }
small, .soft, dt, th { color: var(--soft); font-size: 12.5px; font-weight: 400 }
main { display: grid; grid-template-columns: minmax(0, 1fr); gap: 16px }
.row { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 12px }
.row > .end { margin-left: auto }
body > header { padding: 16px 0 }
body > header a:first-child { color: inherit; font-weight: 700 }
body > header > form { flex: 0 1 620px }
summary { padding: 4px 0; color: var(--accent); cursor: pointer }
details > :not(summary) { margin-top: 8px }
nav:not(:has(a)) { display: none }
form > .row { width: 100% }
.card { display: grid; grid-template-columns: minmax(0, 1fr); gap: 14px; padding: 18px 20px; background: var(--card);
  border: 1px solid var(--line); border-radius: 10px }

.good { --tone: var(--good); --tint: var(--good-tint) }
.bad { --tone: var(--bad); --tint: var(--bad-tint) }
.warn { --tone: var(--warn); --tint: var(--warn-tint) }
.plain { --tone: var(--soft); --tint: var(--page) }
h1.good, h1.warn, h1.bad, h2.good, h2.warn, h2.bad, dd.bad, span.bad, small.bad { color: var(--tone) }
.badge { padding: 2px 9px; border-radius: 99px; background: var(--tint); color: var(--tone); font-size: 12px;
  font-weight: 600; white-space: nowrap }
header > .badge { white-space: normal }
.notice { padding: 10px 14px; border-left: 3px solid var(--tone); border-radius: 0 6px 6px 0; background: var(--tint) }
.notice > div + div { margin-top: 8px }
.notice code { margin-right: 8px; user-select: all }
.notice small { display: inline-block }
.periods { display: flex; padding: 2px; border: 1px solid var(--line); border-radius: 8px; background: var(--card) }
.periods a { padding: 4px 12px; border-radius: 6px; color: var(--soft) }
.periods a[aria-current] { background: var(--line); color: var(--text) }
.figures { display: grid; grid-template-columns: repeat(4, 1fr); gap: 12px 32px }
.figures dd { font-size: 20px; font-weight: 600; line-height: 1.3 }
.figures small { display: block }

.facts div { display: grid; grid-template-columns: 120px 1fr; align-items: baseline }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 16px 32px }
figcaption { margin-bottom: 14px; font-size: 13px; font-weight: 600 }
figure > svg { display: block; width: calc(100% - 44px); margin-left: 44px; overflow: visible }
svg text { fill: var(--soft); font-size: 11px }
.defs { position: absolute }
.defs rect { fill: var(--hatch); opacity: .2 }
.defs line { stroke: var(--hatch); stroke-width: 1.2 }
.grid { stroke: var(--line) }
.limit { stroke: var(--bad); stroke-dasharray: 5 4 }
svg .limit-label { fill: var(--bad); stroke: var(--card); stroke-width: 3; paint-order: stroke }
.unchecked { fill: url(#hatch) }
.checked { fill: var(--good-mark) }
.closed, .within { fill: var(--mark) }
.unfinished { fill: var(--warn-mark) }
.breached, .failed { fill: var(--bad) }
.stem { stroke: var(--hatch) }
.legend { display: flex; flex-wrap: wrap; gap: 2px 14px; margin-top: 6px; color: var(--soft); font-size: 12px }
.legend svg { margin-right: 5px; vertical-align: -1px }

table { width: 100%; border-collapse: collapse }
th, td { padding: 7px 26px 7px 0; text-align: left; vertical-align: baseline; white-space: nowrap }
td { border-top: 1px solid var(--line) }
th:last-child, td:last-child { padding-right: 0 }
td.wide { width: 100%; white-space: normal }
td small { display: block; white-space: normal }
.number { text-align: right }
input, select, button { min-height: 34px; max-width: 100%; padding: 4px 10px; border: 1px solid var(--hatch);
  border-radius: 6px; background: var(--card); color: inherit; font: inherit }
input[type=search] { flex: 1 1 240px }
input[type=checkbox] { min-height: 0; vertical-align: -2px }
button { border-color: var(--accent); background: var(--accent); color: var(--card); font-weight: 600; cursor: pointer }
.timeline { padding: 0; list-style: none }
.timeline li { position: relative; display: grid; grid-template-columns: 200px 1fr; margin-left: 5px; padding: 6px 0 6px 20px;
  border-left: 2px solid var(--line) }
.timeline li::before { content: ''; position: absolute; top: 12px; left: -6px; width: 10px; height: 10px;
  border-radius: 50%; background: var(--mark) }
.timeline time { color: var(--soft) }

@media (max-width: 960px) {
  thead { display: none }
  tr { display: flex; flex-wrap: wrap; gap: 2px 14px; padding: 10px 0; border-top: 1px solid var(--line) }
  td { padding: 0; border: 0; white-space: normal }
  td.wide { padding-bottom: 2px }
  td:empty { display: none }
  td:not(.wide)::before { content: attr(data-label) ' '; color: var(--soft); font-size: 12px }
}
@media (max-width: 720px) {
  body { padding: 0 12px 24px }
  h1 { font-size: 19px }
  .card { padding: 14px }
  .row > .end { margin-left: 0 }
  .notice p + p { margin-top: 6px }
  body > header > form { flex-grow: 1 }
  form label { display: flex; align-items: center; gap: 8px; width: 100% }
  form label input[size] { width: 60%; margin-left: auto }
  form select, form button { flex: 1 1 40% }
  .figures { grid-template-columns: 1fr 1fr; gap: 12px }
  .figures dd { font-size: 17px }
  .charts, .timeline li { grid-template-columns: minmax(0, 1fr) }
}
`;
