// Which of the form's mistakes are shown. None appears while a value is being typed, and each stays until it is mended.

import { BlankField, Doubt, focusFirstError, placeOf, showFieldErrors } from "./field-errors.js";

export class Mistakes {
  #places = new Set(); // the parts of the form that show an error now
  #refusal = null; // the service's error, and the text that it refused

  /** The form has changed, and now has these errors. */
  update(errors, hasStoppedTyping) {
    const isDue = (error) => hasStoppedTyping && !(error instanceof BlankField || error instanceof Doubt);
    const shown = errors.filter((error) => this.#places.has(placeOf(error.control)) || isDue(error));
    const { error, text } = this.#refusal ?? {};
    if (error?.control.isConnected && error.control.value === text) shown.push(error);
    else this.#refusal = null;
    this.#show(shown);
  }

  /** The person wants to go on. Show every error, and return whether that must wait. */
  refuse(errors) {
    const mustWait = errors.some((error) => !(error instanceof Doubt));
    if (!mustWait) this.#refusal = null;
    this.#show(mustWait ? [...errors, this.#refusal?.error ?? []].flat() : []);
    if (mustWait) focusFirstError();
    return mustWait;
  }

  showRefusal(error) {
    this.#refusal = { error, text: error.control.value };
    this.#show([error]);
    focusFirstError();
  }

  #show(errors) {
    this.#places = new Set(errors.map(({ control }) => placeOf(control)));
    showFieldErrors(errors);
  }
}
