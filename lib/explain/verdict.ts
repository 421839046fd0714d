import type { PipelineHealth } from '../db/reports/health.js';
import type { Delivery, GapHistory } from '../db/reports/history.js';
import { describeFilter, matchesFilter } from '../model/filter.js';
import type { KeyEvent } from '../model/last-event.js';
import { announcedSince } from '../model/rules.js';
import { awaitsRule, type Coverage, placer } from '../model/scope.js';
import { isSameWrite, type Write } from '../model/types.js';
import { describeRules, WITHHOLDINGS } from '../status/setup-problems.js';
import { describeProblem } from '../support/problem-text.js';
import { formatTime, type Step, stepOf } from '../support/text.js';
import type { KnownWrite } from './known-writes.js';

export const VERDICT_LABELS = {
  confirmed: 'confirmed by the consumer',
  processed: 'processed by the application',
  accepted: 'accepted by the sink',
  imported: 'recorded from a copy of the events',
  adopted: 'adopted',
  assumed: 'assumed delivered',
  lost: 'lost',
  unannounced: 'not announced',
  dismissed: 'dismissed',
  only_removal: 'only its removal was delivered',
  outside_filter: 'outside the filter',
  before_coverage: 'older than coverage',
  not_checked: 'not checked yet',
  no_such_key: 'no such key',
  no_record: 'no record',
} as const;

export interface Judgement {
  verdict: keyof typeof VERDICT_LABELS;
  /** Why, in a sentence or two. */
  because: string;
  next: Step[];
}

interface Circumstances {
  health: PipelineHealth;
  coverage: Coverage[];
  /** Stored writes that the first listing of their key did not see. */
  appeared: readonly Write[];
  /** No listing shows the key. */
  hidden: boolean;
  /** The key's last event, if it does not describe the object that the store has. */
  wrongLastEvent: KeyEvent | undefined;
}

const DELIVERED: readonly Judgement['verdict'][] = [
  'confirmed',
  'processed',
  'accepted',
  'imported',
  'adopted',
  'assumed',
];

export const isDelivered = ({ verdict }: Judgement) => DELIVERED.includes(verdict);

/** The strongest proof first. */
const PROOFS: [Delivery['source'], Judgement['verdict'], (at: string) => string][] = [
  ['consumer', 'confirmed', (at) => `The consumer recorded its event at ${at}.`],
  ['table', 'processed', (at) => `The application's table agreed with it at ${at}.`],
  ['import', 'imported', (at) => `Its event was in a file or a feed that was read at ${at}.`],
  [
    'sink',
    'accepted',
    (at) => `The sink accepted its event at ${at}. Whether the consumer handled it is not on record.`,
  ],
  ['assumed', 'assumed', (at) => `No event is on record. An operator took it as delivered at ${at}.`],
  [
    'adopted',
    'adopted',
    (at) => `No event is on record. It is older than coverage, and "baseline" adopted it at ${at}.`,
  ],
];

const utc = (time: number | Date) => `${formatTime(time)} UTC`;

/**
 * The narrowest backfill that includes the write. A key that listings omit is given by name alone, without a time span.
 */
function sendStep({ key, writtenAt }: KnownWrite, { health, hidden }: Circumstances, force = false): Step {
  const purpose = force ? 'to send it all the same' : 'send it now';
  const command = force ? 'backfill --force' : 'backfill';
  const span = ['--from', new Date(writtenAt).toISOString(), '--to', new Date(writtenAt + 1).toISOString()];
  return stepOf(health.pipeline, purpose, command, '--key', key, ...(hidden ? [] : span));
}

function byDelivery(write: KnownWrite, circumstances: Circumstances): Judgement | undefined {
  for (const [source, verdict, describe] of PROOFS) {
    const proof = write.deliveries.findLast((delivery) => delivery.source === source);
    if (!proof) continue;
    const repairNote = write.gap?.isAnnouncement
      ? 'The job announced it. '
      : 'Its notification was lost, and was sent again. ';
    const repaired = write.gap?.state === 'repaired' ? repairNote : '';
    const unproven = verdict === 'adopted' || verdict === 'assumed';
    const next = unproven ? [sendStep(write, circumstances, true)] : [];
    return { verdict, because: repaired + describe(utc(proof.recordedAt)), next };
  }
  return undefined;
}

/** Why a pause or a hold keeps this gap from being sent, if one does. */
function brakeOn({ inferred }: GapHistory, { brakes, rules, pauseReason }: PipelineHealth): string | null {
  if (awaitsRule(rules, brakes)) return pauseReason;
  const hold = brakes.flood ?? (inferred && brakes.pause === null ? brakes.removals : null);
  return hold ? describeProblem(hold) : brakes.pause;
}

function byGap(gap: GapHistory, health: PipelineHealth): Judgement {
  const { pipeline, mode } = health;
  const pauseReason = brakeOn(gap, health);
  const error = gap.lastError ? ` Last error: ${gap.lastError}.` : '';
  const retry = (purpose: string) => stepOf(pipeline, purpose, `gaps retry --state ${gap.state} --id ${gap.id}`);
  const lastSent = utc(gap.sentAt.at(-1) ?? gap.closedAt ?? gap.detectedAt);
  const verdict = gap.isAnnouncement ? 'unannounced' : 'lost';
  const found = gap.isAnnouncement ? 'Its announcement is due' : 'Its notification was lost';
  const again = gap.isAnnouncement ? '' : ' again';
  const lost = (because: string, ...next: Step[]): Judgement => ({ verdict, because, next });
  switch (gap.state) {
    case 'open':
      if (gap.withheld) {
        const because = `No delivery is on record, and its gap is among those that are not sent. ${WITHHOLDINGS[gap.withheld]}`;
        return lost(because, stepOf(pipeline, 'see all that wait', 'status'));
      }
      if (pauseReason !== null) {
        const resume = stepOf(pipeline, 'let the next run send every open gap', 'resume');
        return lost(`${found}. The pipeline is paused (${pauseReason}), so it is not sent.`, resume);
      }
      if (mode === 'observe') return lost(`${found}. The scheduled job's mode is observe, so it is not sent.`);
      return lost(
        `${found}, and is not yet sent${again}.${error}`,
        gap.foundBy === 'backfill'
          ? stepOf(pipeline, 'see whether the backfill that found it has stopped', 'status')
          : stepOf(pipeline, 'send it without waiting for the next run', 'reconcile'),
      );
    case 'exhausted':
      return lost(`${found}, and every attempt is used up.${error}`, retry('once the cause is mended'));
    case 'superseded':
      return lost(
        `${gap.isAnnouncement ? 'It was found' : found}, and the object changed or vanished before it could be sent${again}.`,
      );
    case 'dismissed': {
      if (gap.dismissal === 'replica') {
        const because = 'It is a replica, which MinIO never announces. With "replicas: emit", runs send those.';
        return { verdict: 'dismissed', because, next: [retry('after that setting is changed')] };
      }
      if (gap.dismissal)
        return { verdict: 'outside_filter', because: `Its gap was closed unsent, because ${gap.reason}.`, next: [] };
      const because = `No delivery is on record, and its gap was dismissed: ${gap.reason}.`;
      return { verdict: 'dismissed', because, next: [retry('to send it after all')] };
    }
    case 'sent': {
      const because = `${found}. The sink accepted ${gap.isAnnouncement ? 'it' : 'a re-emit'} at ${lastSent}, but the consumer has NOT recorded it: check the consumer.`;
      return { verdict: 'accepted', because, next: [] };
    }
    default:
      return {
        verdict: 'accepted',
        because: `Its gap was closed as ${gap.state}; the ledger's row is pruned.`,
        next: [],
      };
  }
}

export function outsideFilter(health: PipelineHealth): Judgement {
  const because = `The pipeline takes only the keys ${describeFilter(health)}, so no run checks this one.`;
  return { verdict: 'outside_filter', because, next: [] };
}

const missingVerdict = ({ feed }: PipelineHealth) => (feed === 'none' ? 'unannounced' : 'lost');

/** Judges a write that has neither a delivery nor a current gap. */
function byAbsence(write: KnownWrite, circumstances: Circumstances): Judgement {
  const { health, coverage, hidden } = circumstances;
  if (!matchesFilter(write.key, health)) return outsideFilter(health);
  if (announcedSince(health.rules, write, write.writtenAt) === 'none') {
    const because = `No event was due, because the bucket sends only ${describeRules(health)}.`;
    return { verdict: 'outside_filter', because, next: [] };
  }
  if (!health.events.includes(write.kind)) {
    const because = `The pipeline does not reconcile ${write.kind} events.`;
    return { verdict: 'outside_filter', because, next: [] };
  }
  const next = [sendStep(write, circumstances)];
  const place = placer({ filter: health, coverage, rules: health.rules, precision: 0 }, -Infinity);
  if (place(write) !== 'expected' && !circumstances.appeared.some((each) => isSameWrite(each, write))) {
    const because = `No delivery is on record, but it was there before coverage began or the rule took it in, so runs leave it alone. It may well have been delivered.`;
    return { verdict: 'before_coverage', because, next };
  }
  if (health.watermark === null || write.writtenAt >= health.watermark) {
    const reach =
      health.watermark === null ? 'no run has finished' : `runs have checked up to ${utc(health.watermark)}`;
    const outlook = health.feed === 'none' ? 'The next run announces it' : 'Its event may still be on its way';
    const because = `No delivery is on record, and ${reach}. ${outlook}.`;
    if (hidden) return { verdict: 'not_checked', because, next };
    return {
      verdict: 'not_checked',
      because,
      next: [stepOf(health.pipeline, 'check now, if it is older than the grace', 'reconcile')],
    };
  }
  const why = hidden
    ? 'no run can find it'
    : 'no run has found it: it appeared with an old time, after the last run that listed its key';
  return { verdict: missingVerdict(health), because: `No delivery is on record, and ${why}.`, next };
}

function byWrongLastEvent(write: KnownWrite, { kind, recordedAt }: KeyEvent, circumstances: Circumstances): Judgement {
  const { health, hidden } = circumstances;
  const claim = kind === 'removed' ? 'was removed' : 'has other bytes';
  const because = `It was announced, but the last event of its key, from ${utc(recordedAt)}, says that it ${claim}.`;
  const next =
    health.events.includes('removed') && !hidden
      ? stepOf(health.pipeline, 'put that right without waiting for the next run', 'reconcile --full')
      : sendStep(write, circumstances, true);
  return { verdict: missingVerdict(health), because, next: [next] };
}

/** Did this write get through? */
export function judgeWrite(write: KnownWrite, circumstances: Circumstances): Judgement {
  const { wrongLastEvent } = circumstances;
  const delivered = byDelivery(write, circumstances);
  if (delivered)
    return wrongLastEvent && write.stored && write.current
      ? byWrongLastEvent(write, wrongLastEvent, circumstances)
      : delivered;
  // If the store has the write now, a gap that was closed as superseded or late is out of date, and is ignored.
  const outdated = write.stored && (write.gap?.state === 'superseded' || write.gap?.state === 'late');
  return write.gap && !outdated ? byGap(write.gap, circumstances.health) : byAbsence(write, circumstances);
}

/** Judges a key by its newest write of a kind that the pipeline reconciles. */
export function judgeKey(
  writes: readonly KnownWrite[],
  circumstances: Circumstances,
): { subject: KnownWrite; judgement: Judgement } | undefined {
  const judged = (subject: KnownWrite) => ({ subject, judgement: judgeWrite(subject, circumstances) });
  const { events } = circumstances.health;
  const reconciled = writes.filter(({ kind }) => events.includes(kind));
  // What the store has now is the newest, even when it was back-dated.
  const newest = reconciled.find(({ stored, current }) => stored && current) ?? reconciled[0] ?? writes[0];
  if (!newest) return undefined;
  const ofNewest = judged(newest);
  if (newest.kind === 'created' || !isDelivered(ofNewest.judgement) || !events.includes('created')) return ofNewest;
  // A delivered removal does not show that the creation was delivered, so the creation is judged too.
  const creation = writes.find(({ kind }) => kind === 'created');
  if (!creation) {
    const because =
      'Its removal was delivered, but no creation of it is on record, so the file may never have arrived.';
    return { subject: newest, judgement: { verdict: 'only_removal', because, next: [] } };
  }
  const { judgement } = judged(creation);
  if (isDelivered(judgement)) return ofNewest;
  return { subject: creation, judgement: { ...judgement, because: `${judgement.because} Its removal was delivered.` } };
}
