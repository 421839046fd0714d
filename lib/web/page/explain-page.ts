import { type Explanation, explainerOf, leadingExplanations, withPasteableSteps } from '../../explain/explain.js';
import { locateKey, matchingPipelines } from '../../explain/key-spelling.js';
import { formatTime } from '../../support/text.js';
import { searchForm } from './gap-list.js';
import { type Html, html, link } from './html.js';
import { badge, nextSteps, notice, type Page, type Tone } from './layout.js';
import { chosenPipelines, keyOf, type PageContext } from './page-context.js';

/** No verdict is green, because without access to the store the page cannot know that the key was not written again. */
function toneOf({ verdict }: Explanation, confirm: string | undefined): Tone {
  if (verdict === 'only_removal' || verdict === 'unannounced' || (verdict === 'accepted' && confirm === 'consumer'))
    return 'warn';
  return verdict === 'lost' ? 'bad' : 'plain';
}

function explanationCard(explanation: Explanation, tone: Tone, { formatCommand }: PageContext): Html {
  const { pipeline, label, because, didYouMean, next, notes, timeline } = explanation;
  const entries = timeline.map(({ at, text }) => html`<li><time>${formatTime(at)}</time><span>${text}</span></li>`);
  const suggestion =
    didYouMean !== null &&
    html`<p>Did you mean <a class="key" href="${link('explain', { pipeline, key: didYouMean })}">${didYouMean}</a>?</p>`;
  const sentences = [because, ...notes].map((sentence) => html`<p>${sentence}</p>`);
  return html`<section class="card" aria-label="${pipeline}">
    <header class="row"><h2>${pipeline}</h2>${badge(tone, label)}</header>
    ${notice(tone, [suggestion, sentences, nextSteps(next, formatCommand)])}
    ${entries.length > 0 && html`<ol class="timeline">${entries}</ol>`}
  </section>`;
}

/** Explains a key from the database alone, since the monitor has no access to the store. */
export async function explainPage(context: PageContext): Promise<Page> {
  const given = keyOf(context);
  const chosen = chosenPipelines(context);
  const { key, pipelines } = given && chosen.length > 0 ? locateKey(given, chosen) : { key: given, pipelines: [] };
  const all = [];
  for (const health of matchingPipelines([key], pipelines))
    all.push(withPasteableSteps(await (await explainerOf(context.db, health))([key]), context.config));
  const { leading, rest } = leadingExplanations(all);
  const confirmOf = (name: string) => chosen.find(({ pipeline }) => pipeline === name)?.confirm;
  const cards = leading.map((each) => explanationCard(each, toneOf(each, confirmOf(each.pipeline)), context));
  const nothing = notice('warn', key ? 'No pipeline is registered in this database.' : 'Give the key to explain.');
  const body = html`<div><p class="soft">Did this file get through?</p><h1 class="key">${key}</h1></div>
    ${cards.length > 0 ? cards : nothing}
    ${rest && html`<p>${rest}</p>`}
    <div class="card">${searchForm(context)}</div>`;
  return { title: key || 'Explain', body };
}
