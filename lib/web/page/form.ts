import { UsageError } from '../../support/errors.js';
import { type Content, html } from './html.js';

/** What a form's fields mean, or else the mistake in them, which is shown beside the form. */
export function readForm<T>(read: () => T): { value: T; mistake?: never } | { value?: never; mistake: Content } {
  try {
    return { value: read() };
  } catch (error) {
    if (!(error instanceof UsageError)) throw error;
    return { mistake: html`<p class="notice bad" role="alert">${error.message}</p>` };
  }
}
