// Errors beside the fields that are at fault, in the form's words.

import { $, make, setText, settle } from "./dom.js";
import { sentence } from "./words.js";

const WORDS = [
  [/^no timezone/, "no time zone"],
  [/^no /, "there is no "],
  [/takes only null$/, "takes only “has no value” and “has a value”"],
];

const notes = new Map(); // by control
let notesMade = 0;

/** Something is wrong in one control of the form. */
export class FieldError extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

/** A control that needs a value is still blank. That is no mistake until the person tries to go on. */
export class BlankField extends FieldError {}

/** A value looks wrong, but only the service can tell. This is shown along with other errors, and stops nothing. */
export class Doubt extends FieldError {}

export const quote = (text) => `“${text.length > 60 ? `${text.slice(0, 60)}…` : text}”`;

/** Return what `read` returns. If it finds a field at fault, add that to `errors`, so that the rest is still read. */
export function collect(errors, read) {
  try {
    return read();
  } catch (error) {
    if (!(error instanceof FieldError)) throw error;
    errors.push(error);
  }
}

/** Turn the service's refusal into an error in one of `fields`, a list of paths and controls, if it names one. */
export function inField(error, fields) {
  const { field, title } = error.problem ?? {};
  const [, path, index] = field?.match(/^(.*?)(?:\[(\d+)\])?$/s) ?? [];
  const control = fields.find(([each]) => each === field || each === path)?.[1];
  if (!control) return error;
  // A title starts with the field's path or a part of it, and goes on as a predicate or, after a colon, as a clause.
  const prefix = [field, path.split(".")[0]].find((each) => title.startsWith(each)) ?? "";
  const rest = title.slice(prefix.length);
  const values = /^text/.test(control.type) ? control.value.split("\n").filter((line) => line.trim()) : [];
  const typed = (index || values.length === 1) && values[index ?? 0]?.trim();
  const words = rest.startsWith(" ") ? (typed ? quote(typed) : "This") + rest : rest.replace(/^: /, "");
  return new FieldError(control, sentence(WORDS.reduce((text, pair) => text.replace(...pair), words)));
}

/** The part of the form that a control's error belongs to. It outlasts the control, which a filter may replace. */
export const placeOf = (control) => control.closest(".filter, .sort, .field, .check, fieldset");

/** Show these errors and no others. A note that stays is left in place, so a screen reader does not repeat it. */
export function showFieldErrors(errors) {
  const messages = new Map(errors.map(({ control, message }) => [control, message]));
  for (const [control, note] of notes) {
    if (messages.has(control)) continue;
    note.remove();
    notes.delete(control);
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
  for (const [control, message] of messages) setText(notes.get(control) ?? addNote(control), message);
}

function addNote(control) {
  const note = make("p", { id: `field-error-${++notesMade}`, className: "note bad field-error", role: "alert" });
  const place = placeOf(control);
  notes.set(control, note);
  control.closest("details")?.setAttribute("open", "");
  if (place.id === "column-choice") $("columns").before(note);
  else if (place.matches(".filter, .sort")) place.append(note);
  else (control.closest(".pair") ?? place).after(note);
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", note.id);
  return note;
}

export function focusFirstError() {
  const control = $("export").querySelector("[aria-invalid]");
  control.closest("details")?.setAttribute("open", "");
  control.focus();
  notes.get(control).scrollIntoView({ block: "nearest" });
  settle($("export"));
}
