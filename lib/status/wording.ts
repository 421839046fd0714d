import type { Step } from '../support/text.js';

/** A problem or a remark in words, and what to run next. */
export interface Wording {
  cause: string;
  next: Step[];
  /** Distinguishes the causes that one problem or remark can have. Pipelines with equal variants are grouped. */
  variant?: unknown;
  /** For a remark: something is failing or held back, so the pipeline must not look plainly healthy. */
  isWarning?: boolean;
}
