import { GAP_STATES, type GapState } from '../../lib/ledger/findings.js';
import type { GapFilter } from '../../lib/ledger/gap-search.js';
import { UsageError } from '../../lib/support/errors.js';
import { wholeNumber } from './context.js';
import { type SpanOptions, spanOf } from './span.js';

export interface GapFilterOptions extends SpanOptions {
  state?: string[];
  id?: string[];
  prefix?: string;
  breached?: boolean;
}

function stateOf(text: string, allowed: readonly GapState[]): GapState {
  const state = allowed.find((known) => known === text.toLowerCase());
  if (!state) throw new UsageError(`--state is ${JSON.stringify(text)}: here it takes ${allowed.join(', ')}`);
  return state;
}

export function gapFilterOf(options: GapFilterOptions, allowed: readonly GapState[] = GAP_STATES): GapFilter {
  return {
    states: options.state?.map((text) => stateOf(text, allowed)),
    ids: options.id?.map((text) => wholeNumber(text, '--id')),
    prefix: options.prefix || undefined,
    breached: options.breached,
    ...spanOf(options),
  };
}
