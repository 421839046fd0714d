import { takeGapsAsAnnouncements } from '../../db/brakes.js';
import { type Database, transaction } from '../../db/database.js';
import {
  countUnfinished,
  exhaustUnconfirmed,
  gapsToReview,
  retryPolicyOf,
  scheduledOutbox,
} from '../../db/gap-outbox.js';
import { awaitLease, holding, type Lease, senderLease } from '../../db/leases.js';
import { recentCreations } from '../../db/ledger.js';
import { logAction } from '../../db/operator-actions.js';
import { noteDateMisfit, noteFilterMismatch, publishSettings, type SettingChanges } from '../../db/pipelines.js';
import { forgetEndedRelays } from '../../db/processes.js';
import { addToRun } from '../../db/runs.js';
import { Drain } from '../../engine/drain.js';
import { findFilterMismatch } from '../../engine/filter-check.js';
import { partialHold, scheduledGate } from '../../engine/gate.js';
import type { Job } from '../../engine/job.js';
import { withTable } from '../../engine/table/examine.js';
import { sendUnsent } from '../../feed/relay/unsent.js';
import { announcedKinds } from '../../model/scope.js';
import { StoreError } from '../../store/store-error.js';
import { TaskGroup } from '../../support/concurrency.js';
import { describeError, Stopped } from '../../support/errors.js';
import { count } from '../../support/text.js';
import { Detection, type TurnOptions } from './detection.js';
import { blankSummary, describeFailure, describeWindow, type RunSummary, TimeIsUp } from './summary.js';

/** Stores the settings that health is judged by, and puts every change of them on record. */
function publish({ db, pipeline, pipelineId, store, scope }: Job): Promise<SettingChanges | undefined> {
  return transaction(db, async (tx) => {
    const changed = await publishSettings(tx, pipelineId, pipeline, {
      storeType: store.type,
      events: announcedKinds(scope),
      rules: scope.rules,
      isVersioned: store.versioning !== 'off',
    });
    if (Object.keys(changed).length === 0) return undefined;
    if (changed.feed?.to === 'none') await takeGapsAsAnnouncements(tx, pipelineId);
    if (changed.sink) await forgetEndedRelays(tx, pipeline.name, String(changed.sink.from));
    await logAction(tx, pipelineId, 'settings', { actor: 'bucket-reconciler' }, changed);
    return changed;
  });
}

/**
 * Records whether recent keys fit the dates in the prefix. With too few keys to judge, the earlier result is kept, unless
 * a full run has just shown that there are no more keys.
 */
async function checkDates({ db, pipeline, pipelineId }: Job, { recentKeys, shares }: Detection): Promise<void> {
  if (!pipeline.datePrefix) return;
  recentKeys.add(await recentCreations(db, pipelineId));
  const misfit = recentKeys.misfit(pipeline.datePrefix);
  const sawAll = shares.some(({ run }) => run.kind === 'full' && run.windowChecked);
  if (misfit !== undefined || sawAll) await noteDateMisfit(db, pipelineId, misfit ?? null);
}

/** A store that fails here fails the listing too, which puts that on record. */
async function checkFilter({ db, pipeline, pipelineId, store, scope }: Job): Promise<void> {
  try {
    await noteFilterMismatch(db, pipelineId, await findFilterMismatch(pipeline, store, scope.rules));
  } catch (error) {
    if (!(error instanceof StoreError || error instanceof Stopped)) throw error;
  }
}

/** One pipeline's turn: it sends what is due, while it lists. */
export async function takeTurn(job: Job, options: TurnOptions): Promise<RunSummary> {
  const { db, pipeline, pipelineId, signal } = job;
  const changes = await withTable(job, () => publish(job)).catch(async (error) => {
    await sendUnsent(job);
    throw error;
  });
  const policy = await retryPolicyOf(db, pipelineId, pipeline);
  let isDetecting = true;
  let hasReviewed = false;
  let uncounted = 0;

  const detection = new Detection(job, options, policy.turnBeganAt, ({ isSweep }) => {
    // If the turn is ending, the sweep's findings are left for the next turn to send.
    if (isSweep && signal.aborted) return;
    gate.forgetOutage();
    drain.wake();
  });
  const listing = () => detection.shares.flatMap(({ run, isListing }) => (isListing ? run.id : []));
  const gate = scheduledGate(job);
  /** Adds sends to the turn's latest run. Sends made before the turn has a run are added once it has one. */
  async function countSends(tx: Database, { sent }: { sent: number }): Promise<void> {
    uncounted += sent;
    const latest = detection.shares.at(-1);
    if (!latest || uncounted === 0) return;
    await addToRun(tx, latest.run.id, { sent: uncounted });
    uncounted = 0;
  }
  const drain = new Drain(job, { outbox: scheduledOutbox(db, policy, listing), gate, count: countSends });

  /** A pipeline has one sender at a time. */
  async function withSenderLease(work: (lease: Lease) => Promise<void>): Promise<void> {
    const { open, sent, exhausted } = await countUnfinished(db, pipelineId);
    const settingsAreNew = changes !== undefined && !hasReviewed;
    const hasWork = open + sent > 0 || (exhausted > 0 && settingsAreNew);
    const lease = hasWork && (await awaitLease(db, senderLease(pipelineId), pipeline.lease, signal));
    if (!lease) return;
    await holding(db, lease, async () => {
      // The review comes first, so that gaps that no longer have to wait are sent in this turn.
      if (!hasReviewed) await drain.review(lease, gapsToReview(db, policy, settingsAreNew ? 'all' : 'held back'));
      hasReviewed = true;
      await work(lease);
      const isBraked = gate.halt?.kind === 'pause' || gate.halt?.kind === 'hold';
      if (!isBraked) await exhaustUnconfirmed(db, lease, policy);
      if (!isDetecting) await drain.review(lease, gapsToReview(db, policy, isBraked ? 'all' : 'held back'));
    });
  }

  function sendingProblem(open: number): string | undefined {
    const { tally, hasFinished } = drain;
    if (tally.error) return `${count(Math.max(tally.failed, open), 'gap')} could not be sent: ${tally.error}`;
    // A stop fails the turn, unless it is the time limit and all was sent. Only a sweep may be left unfinished.
    if (signal.aborted && !(signal.reason instanceof TimeIsUp && hasFinished)) return describeError(signal.reason);
    return gate.halt?.kind === 'pause' ? undefined : gate.halt?.reason;
  }

  function listingProblem(): string | undefined {
    const failure = detection.shares.find(({ error }) => error)?.error ?? detection.stall;
    if (failure || detection.hasChecked) return failure;
    return signal.aborted
      ? describeError(signal.reason)
      : 'only the windows of earlier turns were checked; the next turn goes on';
  }

  function summarize(): RunSummary {
    const { shares } = detection;
    const { sent, late, superseded, dismissed } = drain.tally;
    const shown = shares.findLast(({ run, isSweep }) => !isSweep || run.windowChecked)?.run;
    const latencies = shares.flatMap(({ run, gapsBefore }) => (run.gaps > gapsBefore ? (run.worstLatency ?? []) : []));
    return {
      ...blankSummary(pipeline, false),
      ...(shown && {
        ...describeWindow(shown),
        runId: shown.id,
        listed: shown.listed,
        checked: shown.checked,
        beforeCoverage: shown.beforeCoverage,
      }),
      gaps: shares.reduce((total, { run, gapsBefore }) => total + run.gaps - gapsBefore, 0),
      ...{ sent, late, superseded, dismissed },
      worstLatencySeconds: latencies.length > 0 ? Math.max(...latencies) / 1000 : null,
      sweeping: shares.some(({ run, isSweep }) => isSweep && !run.windowChecked),
    };
  }

  try {
    const both = new TaskGroup(job.abort);
    // The original events that the relay stored are sent first, since they make re-emits of their writes needless.
    const originals = sendUnsent(job);
    both.add(originals.then(() => drain.run(withSenderLease)));
    both.add(checkFilter(job));
    both.add(
      detection.run().finally(() => {
        isDetecting = false;
        if (!signal.aborted) drain.wake();
        drain.close();
      }),
    );
    await both.ended();
    await countSends(db, { sent: 0 });
    await checkDates(job, detection);
    await gate.readBrake();
    const unfinished = await countUnfinished(db, pipelineId);
    const waiting = unfinished.open + unfinished.sent > 0 ? await partialHold(job) : undefined;
    const unsent =
      (await originals) ?? sendingProblem(unfinished.open) ?? (waiting?.kind === 'hold' ? waiting.reason : undefined);
    await detection.finish(unsent);
    const error = listingProblem() ?? unsent;
    // A failed turn skips this, so that its output stays one line. Most turns log nothing, so the logger loads lazily.
    if (changes && !error)
      (await import('../../support/log.js')).log.info(
        { pipeline: pipeline.name, changes },
        'the settings have changed',
      );
    const withheld = [gate.halt, waiting].find((halt) => halt?.kind === 'pause')?.reason ?? null;
    return { ...summarize(), unfinished, withheld, ...(error && { ok: false, error, exitCode: 1 }) };
  } catch (error) {
    return { ...summarize(), ...describeFailure(error) };
  } finally {
    await detection.release();
  }
}
