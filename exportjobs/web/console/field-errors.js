// Errors beside the field that is at fault, in the form's words.

import { $, make, settle } from "./dom.js";
import { FieldError, lines, quote } from "./typed.js";
import { sentence } from "./words.js";

const WORDS = [
  [/^no timezone/, "no time zone"],
  [/^no /, "there is no "],
  [/takes only null$/, "takes only “has no value” and “has a value”"],
];

/** Turn the service's refusal into an error in one of `fields`, a list of paths and controls, if it names one. */
export function inField(error, fields) {
  const { field, title } = error.problem ?? {};
  const [, path, index] = field?.match(/^(.*?)(?:\[(\d+)\])?$/s) ?? [];
  const control = fields.find(([each]) => each === field || each === path)?.[1];
  if (!control) return error;
  // A title starts with the field's path or a part of it, and goes on as a predicate or, after a colon, as a clause.
  const prefix = [field, path.split(".")[0]].find((each) => title.startsWith(each)) ?? "";
  const rest = title.slice(prefix.length);
  const values = /^text/.test(control.type) ? lines(control.value) : [];
  const typed = (index || values.length === 1) && values[index ?? 0]?.trim();
  const words = rest.startsWith(" ") ? (typed ? quote(typed) : "This") + rest : rest.replace(/^: /, "");
  return new FieldError(control, sentence(WORDS.reduce((text, pair) => text.replace(...pair), words)));
}

export function showFieldError({ control, message }) {
  const note = make("p", { id: "field-error", className: "note bad", role: "alert" }, message);
  const details = control.closest("details");
  if (details) details.open = true;
  if (control.closest("#columns")) $("columns").before(note);
  else (control.closest(".pair") ?? control.closest(".filter, .field, .check, fieldset")).after(note);
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", note.id);
  control.focus();
  note.scrollIntoView({ block: "nearest" });
  settle($("export"));
}

export function clearFieldError() {
  $("field-error")?.remove();
  const control = $("export").querySelector("[aria-invalid]");
  control?.removeAttribute("aria-invalid");
  control?.removeAttribute("aria-errormessage");
}
