import { commandLine, type Step } from '../../support/command-line.js';
import { type Content, html } from './html.js';

export function nextSteps(steps: Step[]): Content {
  return steps.map(({ purpose, args }) => html`<p><code>${commandLine(args)}</code> <small># ${purpose}</small></p>`);
}
