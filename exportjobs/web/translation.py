"""The messages of the button's scripts, which a host translates with gettext."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from exportjobs.web.site import Translations

# The scripts mark a message as `t("Cancel")`, or with a plural as `tn("{count} row", "{count} rows", count)`.
_MARKED = re.compile(r'\bt\(\s*"([^"]+)"|\btn\(\s*"([^"]+)",\s*"([^"]+)"')
# A language's plural rule treats a count from 200 up as it treats 100 plus that count's last two digits.
_DISTINCT_COUNTS = range(200)
_TEMPLATE_HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'


class Message(NamedTuple):
    singular: str
    plural: str = ""


def messages_in(scripts: Iterable[str]) -> list[Message]:
    found = (match for script in scripts for match in _MARKED.findall(script))
    return sorted({Message(plain or singular, plural) for plain, singular, plural in found})


def catalog(messages: Iterable[Message], translations: Translations) -> dict[str, Any]:
    """Translate the messages for `host.js`. One with a plural has its forms, and the form that each count takes."""
    translated: dict[str, Any] = {}
    for singular, plural in messages:
        if plural:
            texts = [translations.ngettext(singular, plural, count) for count in _DISTINCT_COUNTS]
            forms = list(dict.fromkeys(texts))
            translated[singular] = {"forms": forms, "byCount": [forms.index(text) for text in texts]}
        elif (text := translations.gettext(singular)) != singular:
            translated[singular] = text
    return translated


def template(messages: Iterable[Message]) -> str:
    """Write the messages as a `.pot` file, from which a translator starts."""
    return "\n".join([_TEMPLATE_HEADER, *map(_entry, sorted(set(messages)))])


def _entry(message: Message) -> str:
    flag = "#, python-brace-format\n" if "{" in message.singular else ""
    rest = f'msgid_plural "{message.plural}"\nmsgstr[0] ""\nmsgstr[1] ""' if message.plural else 'msgstr ""'
    return f'{flag}msgid "{message.singular}"\n{rest}\n'
