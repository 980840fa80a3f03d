// What is owed after a job: its hooks, webhook, deliveries and mail. Only an admin is sent these.

import { make } from "./dom.js";
import { count, moment, phrase, sentence } from "./words.js";

export function followUpName({ kind, name }) {
  return { hook: `Hook ${name}`, webhook: "Webhook", delivery: `Delivery to ${name}`, email: "Email" }[kind] ?? kind;
}

export function followUpState({ status, attempts, running, next_attempt_at: next }) {
  const word = { delivered: "done", failed: "given up" }[status] ?? (running ? "running" : "still owed");
  const isWaiting = status === "pending" && !running && attempts > 0 && next;
  return phrase(word, attempts > 0 && count(attempts, "attempt"), isWaiting && `next at ${moment(next)}`);
}

/** The list on a job's row. */
export class FollowUps {
  element = make("div", { className: "follow-ups" });
  #onRunAgain;
  #shown = null;

  /** `onRunAgain` is called with the button, and the fields that name the follow-up to the API. */
  constructor(onRunAgain) {
    this.#onRunAgain = onRunAgain;
  }

  show({ follow_ups: followUps = [], finished_at }) {
    const shown = JSON.stringify([followUps, finished_at]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.element.hidden = !followUps.length;
    this.element.replaceChildren(...followUps.map((followUp) => this.#line(followUp, Boolean(finished_at))));
  }

  #line(followUp, hasFinished) {
    const { kind, name, status, running, error, error_detail } = followUp;
    const isInTrouble = status !== "delivered" && (error || error_detail);
    const lines = [`${followUpName(followUp)}: ${followUpState(followUp)}`];
    if (isInTrouble) lines.push(error && sentence(error), error_detail);
    // The row has a "Run again" of its own, which makes a new job.
    const label = { hook: "Call again", delivery: "Deliver again" }[kind] ?? "Send again";
    const button = make("button", { type: "button", className: "link", hidden: !hasFinished || running }, label);
    button.ariaLabel = `${label}: ${followUpName(followUp)}`;
    // What has succeeded may have had an effect, such as a charge or a mail, which a second run would repeat.
    const isWanted = () => status !== "delivered" || confirm(`${followUpName(followUp)} has succeeded. Run it again?`);
    button.onclick = () => isWanted() && this.#onRunAgain(button, { kind, name });
    const className = isInTrouble ? `note ${status === "failed" ? "bad" : "warn"}` : "muted";
    return make("div", { className }, make("span", {}, lines.filter(Boolean).join("\n")), button);
  }
}
