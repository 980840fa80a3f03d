// What the host's site has told us: its language, its translations and its login page. The console has no translations.

let host = { catalog: {} };

export function configure(given) {
  host = { ...host, ...given };
}

/** The locale for numbers and times. With none, the browser uses its own. */
export function locale() {
  try {
    return Intl.getCanonicalLocales(host.language ?? [])[0];
  } catch {
    return undefined; // gettext allows names that are no language tags, such as `sr@latin`.
  }
}

export const speaksEnglish = () => /^en\b/i.test(host.language ?? "en");

export const hasKeys = () => Boolean(host.hasKeys);

const fill = (text, values) => text.replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);

/** Translate a message, and fill in its `{names}`. The server finds messages in the source, so pass a literal. */
export const t = (message, values = {}) => fill(host.catalog[message] ?? message, values);

/** Translate a message that holds a `{count}`. `translation.py` describes the catalog's entry. */
export function tn(singular, plural, count) {
  const { forms, byCount } = host.catalog[singular] ?? {};
  const text = forms?.[byCount[count < 200 ? count : 100 + (count % 100)]] ?? (count === 1 ? singular : plural);
  return fill(text, { count: BigInt(count).toLocaleString(locale()) });
}

/** The address of the login page, which leads back to this page. It is null if the host has named none. */
export function loginAddress(loginUrl = host.loginUrl) {
  if (!loginUrl) return null;
  const login = new URL(loginUrl, import.meta.url);
  const isSameOrigin = login.origin === location.origin;
  login.searchParams.set("next", location.href.slice(isSameOrigin ? location.origin.length : 0));
  return login.href;
}
