// What an <export-button> shows. Its elements are in the host's own page, so that the host's styles apply to them.

import { address } from "./api.js";
import { ignoreSecondClicks, make, say, setText, settle } from "./dom.js";
import { downloadLink, filesOf } from "./download.js";
import { loginAddress, t } from "./host.js";
import { Notice } from "./notice.js";
import { failure, hasExpired, isStopping, progress, remark, showProgressBar, state, warnings } from "./status.js";

export class ButtonView {
  #host;
  #onDownload;
  #bar = make("progress", { className: "export-progress", max: 100, ariaLabel: t("Export progress") });
  #state = make("span", { className: "export-state", role: "status", tabIndex: -1 });
  #detail = make("span", { className: "export-detail" }); // It changes at every poll, so it is not read out.
  #remark = make("span", { className: "export-remark" });
  #files = make("span", { className: "export-files" });
  #warnings = make("span", { className: "export-warnings", role: "status" });
  #error = make("span", { className: "export-error", role: "alert" });
  #signIn = make("a", { className: "export-sign-in" }, t("Sign in"));
  notice = new Notice(make("span", { className: "export-error", role: "alert", hidden: true })); // for a click's error

  constructor(host, onDownload) {
    this.#host = host;
    this.#onDownload = onDownload;
    host.querySelector(".export-status")?.remove(); // A copy of the page, such as Turbo's, has the old one.
    ignoreSecondClicks(host);
    this.start = host.querySelector("button") ?? ownButton(host);
    this.start.type = "button";
    const button = (name, label) =>
      make("button", { type: "button", className: `${this.start.className} export-${name}` }, label);
    this.cancel = button("cancel", t("Cancel"));
    this.retry = button("retry", t("Retry"));
    this.erase = button("erase", t("Erase file"));
    const words = [this.#state, this.#detail, this.#remark, this.#files, this.#warnings, this.#error];
    const parts = [this.cancel, this.#bar, ...words, this.notice.element, this.#signIn, this.retry, this.erase];
    host.append(make("span", { className: "export-status" }, ...parts.flatMap((part) => [" ", part])));
  }

  /** Show a job, or with none, the button alone. `busy` is true from the click until the job ends. */
  show(job, busy) {
    const focused = this.#host.contains(document.activeElement) && document.activeElement;
    const canStart = this.#host.hasAttribute("dataset");
    const canCancel = Boolean(job && !job.finished_at && !isStopping(job));
    const files = job && !hasExpired(job) ? filesOf(job) : [];
    const status = job?.status ?? (busy ? "starting" : "idle");
    // The buttons move, or become ready again, as a job begins and ends. A double click must not land on them.
    if (job && (job.finished_at || canCancel !== isDisplayed(this.cancel))) settle(this.#host);
    if (status !== this.#host.getAttribute("state")) this.notice.show();
    this.notice.serviceAnswered();
    display(this.start, canStart);
    display(this.cancel, canCancel);
    display(this.retry, !canStart && job?.can_retry);
    display(this.erase, files.length && this.#host.hasAttribute("erasable"));
    display(this.#bar, busy);
    display(this.#signIn, false);
    this.start.ariaDisabled = busy ? "true" : null;
    this.#host.setAttribute("state", status);
    showProgressBar(this.#bar, job ?? {});
    setText(this.#state, job ? `${state(job)}.` : busy && `${t("Starting")}.`);
    setText(this.#detail, job && progress(job));
    setText(this.#remark, job && remark(job, true));
    setText(this.#warnings, job && warnings(job, false).join(" "));
    say(this.#error, job?.status === "failed" && failure(job, true, false));
    this.#files.replaceChildren(...files.flatMap((file, index) => this.#link(job, file, index)));
    if (focused && !isDisplayed(focused)) (canStart ? this.start : this.#state).focus();
  }

  showError(message, error) {
    say(this.#error, message);
    this.offerSignIn(error);
  }

  /** With no login page to lead to, the link loads the host's page again, which then asks for the login itself. */
  offerSignIn(error) {
    this.#signIn.href = loginAddress() ?? "";
    display(this.#signIn, error?.signedOut);
  }

  #link(job, { name, result }, index) {
    if (!result) return [];
    const properties = { href: address(result), textContent: t("Download {name}", { name }) };
    return [downloadLink(properties, (link) => this.#onDownload(link, job, index)), " "];
  }
}

function ownButton(host) {
  const label = host.textContent.trim() ? [...host.childNodes] : [t("Export")];
  return host.appendChild(make("button", {}, ...label));
}

/** A host's rule such as `.btn { display: inline-block }` would override the `hidden` attribute. */
function display(element, shown) {
  element.style.display = shown ? "" : "none";
}

const isDisplayed = (element) => element.style.display !== "none";
