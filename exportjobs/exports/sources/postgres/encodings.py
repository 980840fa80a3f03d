"""Reading rows in the server's own encoding, where the server would fail on a character that it cannot convert."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from exportjobs.errors import JobError
from exportjobs.exports.sources.postgres.transaction import ReadTransaction

CODECS = {
    "SQL_ASCII": "utf-8",
    "LATIN3": "iso8859-3",
    **{f"ISO_8859_{part}": f"iso8859-{part}" for part in (6, 7, 8)},
    **{f"WIN{page}": f"cp{page}" for page in (874, *range(1250, 1259))},
}
# In EUC a character is one of these beginnings and one more byte. Each of those other bytes is from A1 to FE.
_ROWS = [bytes([row]) for row in range(0xA1, 0xFF)]
_JAPANESE = [*_ROWS, b"\x8e", *(b"\x8f" + row for row in _ROWS)]
BEGINNINGS = {
    "EUC_CN": _ROWS,
    "EUC_KR": _ROWS,
    "EUC_JP": _JAPANESE,
    "EUC_JIS_2004": _JAPANESE,
    "EUC_TW": [*_ROWS, *(b"\x8e" + plane + row for plane in _ROWS[:7] for row in _ROWS)],
}
# Python has no codec for EUC_TW, and its others differ from the server's. So the server is asked for its own table.
CHARACTERS = """
    DO $$ DECLARE stored bytea; pairs text[] := '{{}}'; BEGIN
        FOR stored IN SELECT decode(beginning || to_hex(ending), 'hex')
            FROM unnest('{{{beginnings}}}'::text[]) AS beginning, generate_series(161, 254) AS ending
        LOOP BEGIN
            pairs := pairs || (encode(stored, 'hex') || ' ' || encode(convert(stored, '{name}', 'UTF8'), 'hex'));
        EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN NULL;
        END; END LOOP;
        PERFORM set_config('exportjobs.characters', array_to_string(pairs, ' '), true);
    END $$;
    SELECT current_setting('exportjobs.characters')
"""

_tables: dict[tuple[str, int], dict[bytes, bytes]] = {}  # These are keyed by the encoding and the server's version.


class Encoding(NamedTuple):
    name: str  # The encoding in which the server is to send the rows.
    recode: Callable[[bytearray], tuple[bytearray, str]]  # It returns a block of them, and its codec in Python.


def encoding_for(stored_in: str, version: int, transaction: ReadTransaction) -> Encoding:
    if stored_in in CODECS:
        return Encoding(stored_in, lambda data: (data, CODECS[stored_in]))
    if stored_in in BEGINNINGS:
        with suppress(JobError):  # This user may not use PL/pgSQL.
            if (stored_in, version) not in _tables:
                _tables[stored_in, version] = _characters(stored_in, transaction)
            long = rb"\x8e[\x80-\xff]{3}" if stored_in == "EUC_TW" else rb"\x8f[\x80-\xff]{2}"
            character = re.compile(rb"(%b|[\x80-\xff]{1,2})" % long)
            return Encoding(stored_in, partial(_from_euc, character, _tables[stored_in, version]))
    return Encoding("UTF8", lambda data: (data, "utf-8"))


def _characters(name: str, transaction: ReadTransaction) -> dict[bytes, bytes]:
    """Return the UTF-8 for each character of an EUC encoding that has any."""
    found = transaction.value(CHARACTERS.format(name=name, beginnings=",".join(map(bytes.hex, BEGINNINGS[name]))))
    pairs = list(map(bytes.fromhex, found.decode().split()))
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def _from_euc(character: re.Pattern[bytes], table: dict[bytes, bytes], data: bytearray) -> tuple[bytearray, str]:
    parts = character.split(bytes(data))
    stored = parts[1::2]
    with suppress(KeyError):
        parts[1::2] = map(table.__getitem__, stored)
        return bytearray().join(parts), "utf-8"
    # The bytes of an unknown character stay, to be spelled out. They might be valid UTF-8, but are never valid UTF-7.
    parts[::2] = [plain.decode().encode("utf-7") for plain in parts[::2]]
    parts[1::2] = [table[each].decode().encode("utf-7") if each in table else each for each in stored]
    return bytearray().join(parts), "utf-7"
