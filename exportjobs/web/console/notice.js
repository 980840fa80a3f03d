// The place where an action's error is shown.

import { say } from "./dom.js";

const UNREACHED_TIME = 4000; // milliseconds for which an error is shown, if the service is answering again
const REFUSED_TIME = 15_000;

export class Notice {
  #expires = Infinity;

  constructor(element) {
    this.element = element;
  }

  /** Show an error, or with none, clear the last. */
  show = (error) => {
    say(this.element, error?.message);
    this.#expires = error?.transient ? Date.now() + (error.status ? REFUSED_TIME : UNREACHED_TIME) : Infinity;
  };

  /** The service has just answered, so an error about a passing fault is out of date once it has been read. */
  serviceAnswered() {
    if (Date.now() > this.#expires) this.show();
  }
}
