import { watchAmong } from '../../db/processes.js';
import type { PipelineHealth } from '../../db/reports/health.js';
import type { GapSlot, RunSlot } from '../../db/reports/history.js';
import type { UncheckedSpan } from '../../db/reports/losses.js';
import { describeFilter } from '../../model/filter.js';
import { describeFeed } from '../../status/feed-problems.js';
import { describeWatch } from '../../status/problems.js';
import { type Issue, issuesOf, type PipelineStatus, withoutRepeatedSteps } from '../../status/status.js';
import type { Wording } from '../../status/wording.js';
import { formatDuration } from '../../support/duration.js';
import type { FormatCommand } from '../../support/text.js';
import { count, formatTime, grouped } from '../../support/text.js';
import { chartValues } from './chart-values.js';
import { type Axis, gapChart, latencyChart, runCells, runStrip, type Series, spansBetween } from './charts.js';
import { type Content, type Html, html, link } from './html.js';
import { badge, nextSteps, notice, type Tone } from './layout.js';

export function wordingNotice(tone: Tone, wordings: Wording[], formatCommand: FormatCommand): Content {
  const blocks = wordings.map(({ cause, next }) => html`<div><p>${cause}</p>${nextSteps(next, formatCommand)}</div>`);
  return blocks.length > 0 && notice(tone, blocks);
}

export function issueNotices(issues: Issue[], formatCommand: FormatCommand): Content {
  const distinct = withoutRepeatedSteps(issues);
  const problems = distinct.filter(({ isProblem }) => isProblem);
  const remarks = distinct.filter(({ isProblem }) => !isProblem);
  return [wordingNotice('bad', problems, formatCommand), wordingNotice('warn', remarks, formatCommand)];
}

export const stateBadge = ({ state }: PipelineStatus) =>
  badge(state === 'healthy' ? 'good' : state === 'warning' ? 'warn' : 'bad', state);

function figure(label: string, value: string, detail: Content, alarming = false): Html {
  return html`<div><dt>${label}</dt><dd class="${alarming && 'bad'}">${value}<small>${detail}</small></dd></div>`;
}

const total = (slots: GapSlot[], name: 'gaps' | 'announcements' | 'breached' | 'boundGaps' | 'backfillGaps') =>
  slots.reduce((sum, slot) => sum + slot[name], 0);

function figures(health: PipelineHealth, { axis, slots, checked, unchecked }: Series, breachedLimits: number[]): Html {
  const { pipeline, problems, watermark, watermarkAge, maxInterval, openGaps, sentGaps, exhaustedGaps } = health;
  const name = health.feed === 'none' ? 'announcements' : 'gaps';
  const noun = health.feed === 'none' ? 'announcement' : 'gap';
  const gaps = total(slots, name);
  const breached = total(slots, 'breached');
  const wasChecked = gaps > 0 || checked.length > 0 || unchecked.some(({ reason }) => reason === 'checked_late');
  const counted = name === 'gaps' ? 'scheduled' : 'announcements';
  const latencies = slots.flatMap(({ worstLatency }) => worstLatency ?? []);
  const limit = `limit ${formatDuration(maxInterval)}`;
  return html`<dl class="figures">
    ${
      watermark === null
        ? figure('Checked up to', 'never', limit, true)
        : figure(
            'Checked up to',
            `${formatDuration(Math.max(0, watermarkAge ?? 0))} ago`,
            formatTime(watermark),
            problems.includes('watermark_late'),
          )
    }
    ${figure(`${name === 'gaps' ? 'Gaps' : 'Announcements'} in ${axis.label}`, wasChecked ? grouped(gaps) : 'not checked', html`<a href="${link('gaps', { pipeline, from: formatTime(axis.from), counted })}">list the ${name}</a>`)}
    ${figure(
      'Unfinished now',
      grouped(openGaps + sentGaps + exhaustedGaps),
      `${grouped(openGaps)} open, ${grouped(sentGaps)} sent, ${grouped(exhaustedGaps)} exhausted`,
      problems.includes('gaps_unfinished') || problems.includes('gaps_exhausted'),
    )}
    ${figure(
      'Worst detection latency',
      latencies.length > 0 ? formatDuration(Math.max(...latencies)) : 'none measured',
      breached > 0
        ? `${count(breached, noun)} over the limit of ${breachedLimits.map(formatDuration).join(' or ')}`
        : limit,
      breached > 0,
    )}
  </dl>`;
}

function exclusionNotes(slots: GapSlot[]): Content {
  const bound = total(slots, 'boundGaps');
  const backfill = total(slots, 'backfillGaps');
  const notes = [
    bound > 0 && `Not in the latencies: ${count(bound, 'gap')} with only an upper bound.`,
    backfill > 0 && `Not in the chart of gaps: ${count(backfill, 'gap')} found by backfill.`,
  ].filter(Boolean);
  return notes.length > 0 && html`<p class="soft">${notes.join(' ')}</p>`;
}

/** One pipeline's past. */
export interface History {
  axis: Axis;
  gaps: GapSlot[];
  runs: RunSlot[];
  unchecked: UncheckedSpan[];
  /** The limits that applied to the breaches. */
  breachedLimits: number[];
}

function labels(health: PipelineHealth): Html {
  const { bucket, mode, brakes } = health;
  const feed = describeFeed(health);
  const watch = watchAmong(health.processes);
  return html`${mode === 'observe' && badge('warn', 'observes only')}
    ${brakes.pause !== null && badge('warn', 'paused')}
    ${feed && badge('plain', `feed: ${feed}`)}
    ${watch && badge(watch.alive && !watch.problem ? 'plain' : 'warn', `watch: ${describeWatch(health)}`)}
    <span class="key soft end">s3://${bucket}/${describeFilter(health).replace(/\*$/, '')}</span>`;
}

function measurements(health: PipelineHealth, { axis, gaps: slots, unchecked, ...history }: History): Html {
  const existing = { from: Math.max(axis.from, health.bucketCreatedAt ?? 0), to: axis.now };
  const series = { axis, slots, unchecked, checked: spansBetween(existing, unchecked) };
  const runs = runCells(series, history.runs, axis.now - health.maxInterval);
  return html`${figures(health, series, history.breachedLimits)}
    <div class="charts">${(health.feed !== 'none' || total(slots, 'gaps') > 0) && gapChart(series)}${latencyChart(series, health.maxInterval)}</div>
    ${runStrip(axis, runs)}
    ${exclusionNotes(slots)}
    ${chartValues(health.pipeline, series, runs)}`;
}

export function pipelineCard(status: PipelineStatus, history: History | undefined, formatCommand: FormatCommand): Html {
  const { pipeline, health } = status;
  return html`<section class="card" aria-label="${pipeline}">
    <header class="row"><h2>${pipeline}</h2>${stateBadge(status)}${health && labels(health)}</header>
    ${issueNotices(issuesOf(status), formatCommand)}
    ${health && history && measurements(health, history)}
  </section>`;
}
