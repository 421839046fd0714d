import { type Explanation, explainerOf } from '../../explain/explain.js';
import { locateKey, takersOf } from '../../explain/key-spelling.js';
import { formatTime } from '../../support/text.js';
import { searchForm } from './gap-list.js';
import { type Html, html, link } from './html.js';
import { badge, nextSteps, notice, type Page, type Tone } from './layout.js';
import { chosenPipelines, keyOf, type Visit } from './visit.js';

/** Nothing is green: without the store, a delivered key cannot be told from one that has just been written again. */
function toneOf({ verdict }: Explanation, confirm: string): Tone {
  if (verdict === 'only_removal' || verdict === 'unannounced' || (verdict === 'accepted' && confirm === 'consumer'))
    return 'warn';
  return verdict === 'lost' ? 'bad' : 'plain';
}

function explanationCard(explanation: Explanation, tone: Tone, { formatCommand }: Visit): Html {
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

/** From the ledger alone: the monitor has no access to the store. */
export async function explainPage(visit: Visit): Promise<Page> {
  const given = keyOf(visit);
  const chosen = chosenPipelines(visit);
  const { key, pipelines } = given && chosen.length > 0 ? locateKey(given, chosen) : { key: given, pipelines: [] };
  const cards = [];
  for (const health of takersOf([key], pipelines)) {
    const explanation = await (await explainerOf(visit.db, health))([key]);
    cards.push(explanationCard(explanation, toneOf(explanation, health.confirm), visit));
  }
  const nothing = notice('warn', key ? 'No pipeline is registered in this database.' : 'Give the key to explain.');
  const body = html`<div><p class="soft">Did this file get through?</p><h1 class="key">${key}</h1></div>
    ${cards.length > 0 ? cards : nothing}
    <div class="card">${searchForm(visit)}</div>`;
  return { title: key || 'Explain', body };
}
