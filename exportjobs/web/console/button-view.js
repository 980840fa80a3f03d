// What an <export-button> shows. Its elements are in the host's own page, so that the host's styles apply to them.

import { address } from "./api.js";
import { ignoreSecondClicks, make, say, setText, settle } from "./dom.js";
import { downloadLink, filesOf } from "./download.js";
import { Notice } from "./notice.js";
import { isStopping, plainly, progress, showProgressBar, state, waitingFor, warnings } from "./status.js";
import { sentence } from "./words.js";

export class ButtonView {
  #host;
  #onDownload;
  #bar = make("progress", { className: "export-progress", max: 100, ariaLabel: "Export progress" });
  #state = make("span", { className: "export-state", role: "status", tabIndex: -1 });
  #detail = make("span", { className: "export-detail" }); // It changes at every poll, so it is not read out.
  #files = make("span", { className: "export-files" });
  #warnings = make("span", { className: "export-warnings", role: "status" });
  #error = make("span", { className: "export-error", role: "alert" });
  notice = new Notice(make("span", { className: "export-error", role: "alert", hidden: true })); // for a click's error

  constructor(host, onDownload) {
    this.#host = host;
    this.#onDownload = onDownload;
    host.querySelector(".export-status")?.remove(); // A copy of the page, such as Turbo's, has the old one.
    ignoreSecondClicks(host);
    this.start = host.querySelector("button") ?? ownButton(host);
    this.start.type = "button";
    this.cancel = make("button", { type: "button", className: `${this.start.className} export-cancel` }, "Cancel");
    const parts = [this.cancel, this.#bar, this.#state, this.#detail, this.#files, this.#warnings, this.#error];
    const spaced = [...parts, this.notice.element].flatMap((part) => [" ", part]);
    host.append(make("span", { className: "export-status" }, ...spaced));
  }

  /** Show a job, or with none, the button alone. `busy` is true from the click until the job ends. */
  show(job, busy) {
    const hadFocus = document.activeElement === this.cancel;
    const canStart = this.#host.hasAttribute("dataset");
    const canCancel = Boolean(job && !job.finished_at && !isStopping(job));
    const status = job?.status ?? (busy ? "starting" : "idle");
    // The buttons move, or become ready again, as a job begins and ends. A double click must not land on them.
    if (job && (job.finished_at || canCancel === (this.cancel.style.display === "none"))) settle(this.#host);
    if (status !== this.#host.getAttribute("state")) this.notice.show();
    this.notice.serviceAnswered();
    display(this.start, canStart);
    display(this.cancel, canCancel);
    display(this.#bar, busy);
    this.start.ariaDisabled = busy ? "true" : null;
    this.#host.setAttribute("state", status);
    showProgressBar(this.#bar, job ?? {});
    setText(this.#state, job ? sentence(state(job)) : busy && "Starting.");
    setText(this.#detail, job && (waitingFor(job) || progress(job)));
    setText(this.#warnings, job && warnings(job, false).join(" "));
    say(this.#error, job?.status === "failed" && plainly(job.error, false));
    this.#files.replaceChildren(...(job ? filesOf(job) : []).flatMap((file, index) => this.#link(job, file, index)));
    if (hadFocus && !canCancel) (canStart ? this.start : this.#state).focus();
  }

  showError(message) {
    say(this.#error, message);
  }

  #link(job, { name, result }, index) {
    if (!result) return [];
    const properties = { href: address(result), textContent: `Download ${name}` };
    return [downloadLink(properties, (link) => this.#onDownload(link, job, index)), " "];
  }
}

function ownButton(host) {
  const label = host.textContent.trim() ? [...host.childNodes] : ["Export"];
  return host.appendChild(make("button", {}, ...label));
}

/** A host's rule such as `.btn { display: inline-block }` would override the `hidden` attribute. */
function display(element, shown) {
  element.style.display = shown ? "" : "none";
}
