// The form's inputs for a dataset's params.

import { $, make } from "./dom.js";
import { BlankField, collect } from "./field-errors.js";
import { ValueInput } from "./inputs.js";

export class Params {
  #params = [];

  /** `draft` holds what was typed before, by name. */
  show({ params }, draft = []) {
    const typed = new Map(draft);
    this.#params = params.map(({ name, type, required, default: fallback }) => {
      const many = type.startsWith("list[");
      const input = new ValueInput(many ? type.slice(5, -1) : type, many, name, typed.get(name));
      return { name, input, required, fallback };
    });
    $("params").replaceChildren(...this.#params.map(field));
  }

  get draft() {
    return this.#params.map(({ name, input }) => [name, input.text]);
  }

  /** Each input, with the path by which the API names its field. */
  get fields() {
    return this.#params.map(({ name, input }) => [`params.${name}`, input.control]);
  }

  /** A param that is left blank is not sent, so that its default is the server's own. */
  read(errors) {
    const entries = this.#params.flatMap(({ name, input, required }) => {
      const value = collect(errors, () => input.read());
      if (required && !input.text.trim()) errors.push(new BlankField(input.control, `Enter a value for ${name}.`));
      if (input.doubt) errors.push(input.doubt);
      return value === undefined ? [] : [[name, value]];
    });
    return Object.fromEntries(entries);
  }
}

function field({ name, input, required, fallback }) {
  const shown = [fallback ?? []].flat().join(", ");
  const note = required ? "" : make("small", {}, shown ? ` optional, default ${shown}` : " optional");
  input.control.ariaRequired = String(required);
  return make("label", { className: "field" }, make("span", {}, name, note), input.element);
}
