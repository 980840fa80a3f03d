// Reading what a person typed. Numbers stay text, which the server converts exactly. Whatever is unclear is questioned.

import { readMoment } from "./dates.js";
import { FieldError, quote } from "./field-errors.js";

const WHOLE = /^[+-]?[0-9]+$/;
const NUMBER = /^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?$/i;
const GROUPED = /^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$/;

/** What people put between the values of a list. Here only a new line ends a value, since a value may hold these. */
export const SEPARATOR = /[,;\t]/;

/** The lines that hold a value. */
export const lines = (text) => text.split(/\r?\n/).filter((line) => line.trim());

const needsQuotes = (value) => !value || value !== value.trim() || SEPARATOR.test(value) || isQuoted(value);

/** Quotes count only where they are needed. Any others are part of the value. */
export const isQuoted = (text) => /^".*"$/s.test(text) && needsQuotes(text.slice(1, -1));

/** One value of a param's or a column's type. */
export function readValue(typed, type, control) {
  const text = typed.trim();
  const question = (words) => {
    throw new FieldError(control, `${quote(text)} ${words}`);
  };
  if (["int", "integer"].includes(type) && !WHOLE.test(text)) {
    question("is not a whole number. Use digits only, as in 5000.");
  }
  if (["float", "decimal"].includes(type)) {
    if (!NUMBER.test(text)) question("is not a number. Write it as in 1234.5, with no other separators.");
    if (GROUPED.test(text) && (10000).toLocaleString().includes(".")) {
      question(`can be read in two ways. Write ${text.replace(".", "")}, or ${text}0 if the point is a decimal mark.`);
    }
  }
  return readMoment(text, type, question) ?? (isQuoted(text) ? text.slice(1, -1) : text);
}

/** What a person would type for a value, or a list of values, from the API. */
export function asTyped(value) {
  const texts = [value].flat().map(String);
  return texts.map((text) => (needsQuotes(text) ? `"${text}"` : text)).join("\n");
}

/** A count such as the row limit, or null if the control is blank. */
export function readCount(control, most = Number.MAX_SAFE_INTEGER) {
  if (!control.value.trim()) return null;
  const count = Number(readValue(control.value, "int", control));
  if (count < 1) throw new FieldError(control, "Enter 1 or more, or leave this blank.");
  if (count > most) throw new FieldError(control, `Enter at most ${most.toLocaleString()}, or leave this blank.`);
  return count;
}
