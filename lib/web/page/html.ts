import { fromPrintable, printable } from '../../support/text.js';

/** Only `html` creates instances, so no text reaches a page unescaped. */
class Markup {
  constructor(readonly source: string) {}
}

export type Html = Markup;
export type Content = Html | string | number | false | null | undefined | readonly Content[];

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join('');
  if (content === false || content === null || content === undefined) return '';
  return printable(String(content)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A template whose values are text, unless they are templates too. Quote every attribute. */
export function html(literals: TemplateStringsArray, ...values: Content[]): Html {
  return new Markup(literals.reduce((source, literal, index) => source + sourceOf(values[index - 1]) + literal));
}

/**
 * Escapes a key for display. `unescapeKey` reverses this, even if the key itself contains text that looks like an
 * escape.
 */
export const escapedKey = (key: string) => printable(key.replace(/\\(?=u[\da-f]{4})/g, '\\u005c'));

/** Decodes only the escapes that `escapedKey` can produce. Any other sequence stays as it was typed. */
export function unescapeKey(text: string): string {
  return text.replace(/\\u[\da-f]{4}/g, (sequence) => {
    const character = fromPrintable(sequence);
    return character === '\\' || printable(character) === sequence ? character : sequence;
  });
}

/** Links are relative, so that the monitor works under any path of a proxy. */
export function link(
  page: './' | 'gaps' | 'explain' | 'report',
  parameters: Record<string, string | number | undefined>,
): string {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== '');
  const query = new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value)]));
  return query.size > 0 ? `${page}?${query}` : page;
}
