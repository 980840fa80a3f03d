// What an <export-button> shows. Its elements are in the host's own page, so that the host's styles apply to them.

import { address } from "./api.js";
import { ignoreHeldEnter, ignoreSecondClicks, make, say, setText, settle } from "./dom.js";
import { allFilesOf, downloadLink } from "./download.js";
import { loginAddress, t } from "./host.js";
import { Notice } from "./notice.js";
import {
  deliveries,
  failure,
  hasExpired,
  isStopping,
  offersEmail,
  progress,
  remark,
  showProgressBar,
  state,
  warnings,
} from "./status.js";

export class ButtonView {
  #host;
  #onDownload;
  #linked = null; // the id of the job whose links are shown
  #bar = make("progress", { className: "export-progress", max: 100, ariaLabel: t("Export progress") });
  #state = make("span", { className: "export-state", role: "status", tabIndex: -1 });
  #detail = make("span", { className: "export-detail" }); // It changes at every poll, so it is not read out.
  #remark = make("span", { className: "export-remark", role: "status" });
  #deliveries = make("span", { className: "export-deliveries" });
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
    ignoreHeldEnter(host);
    this.start = host.querySelector("button") ?? ownButton(host);
    this.start.type = "button";
    const button = (name, label) =>
      make("button", { type: "button", className: `${this.start.className} export-${name}` }, label);
    this.cancel = button("cancel", t("Cancel"));
    this.email = button("email", t("Email me when it is ready"));
    this.retry = button("retry", t("Retry"));
    this.erase = button("erase", t("Erase file"));
    const words = [this.#state, this.#detail, this.#remark, this.#files, this.#warnings, this.#deliveries];
    const errors = [this.#error, this.notice.element, this.#signIn];
    const parts = [this.cancel, this.#bar, ...words, ...errors, this.email, this.retry, this.erase];
    host.append(make("span", { className: "export-status" }, ...parts.flatMap((part) => [" ", part])));
  }

  /**
   * Show a job, or with none, the button alone. `busy` is true from the click until the job ends. `isNew` is true if
   * the job is still to be made, and false if it is only being looked up.
   */
  show(job, busy, isNew) {
    const focused = this.#host.contains(document.activeElement) && document.activeElement;
    const canStart = this.#host.hasAttribute("dataset");
    const canCancel = Boolean(job && !job.finished_at && !isStopping(job));
    const files = job && !hasExpired(job) ? allFilesOf(job) : [];
    const status = job?.status ?? (busy ? "starting" : "idle");
    // The buttons move, or become ready again, as a job begins and ends. A double click must not land on them.
    if (job && (job.finished_at || canCancel !== isDisplayed(this.cancel))) settle(this.#host);
    if (status !== this.#host.getAttribute("state")) this.notice.show();
    this.notice.serviceAnswered();
    display(this.start, canStart);
    display(this.cancel, canCancel);
    display(this.email, job && offersEmail(job));
    display(this.retry, !canStart && job?.can_retry);
    display(this.erase, files.length && this.#host.hasAttribute("erasable"));
    display(this.#bar, busy);
    display(this.#signIn, false);
    this.start.ariaDisabled = busy ? "true" : null;
    this.#host.setAttribute("state", status);
    showProgressBar(this.#bar, job ?? {});
    setText(this.#state, job ? `${state(job)}.` : busy && isNew && `${t("Starting")}.`);
    setText(this.#detail, job && progress(job));
    setText(this.#remark, job && remark(job, true));
    setText(this.#warnings, job && warnings(job, false).join(" "));
    setText(this.#deliveries, job && deliveries(job).join(" "));
    say(this.#error, job?.status === "failed" && failure(job, true, false));
    this.#showLinks(job, files);
    if (focused && !isDisplayed(focused)) (canStart ? this.start : this.#state).focus();
  }

  showError(message, error) {
    say(this.#error, message);
    display(this.#bar, false); // While the job cannot be read, a moving bar would claim more than is known.
    this.offerSignIn(error);
  }

  /** With no login page to lead to, the link loads the host's page again, which then asks for the login itself. */
  offerSignIn(error) {
    this.#signIn.href = loginAddress() ?? "";
    display(this.#signIn, error?.signedOut);
  }

  /** The links are made once for each job, so that one of them keeps the focus while deliveries are still polled. */
  #showLinks(job, files) {
    const links = files.map(({ name, result }) => [t("Download {name}", { name }), result, name]);
    if (files.length && job.zip) links.unshift([t("Download all parts as one ZIP"), job.zip, null]);
    const key = links.length ? job.id : null;
    if (key === this.#linked) return;
    this.#linked = key;
    const link = ([textContent, path, name]) =>
      path ? [downloadLink({ href: address(path), textContent }, (it) => this.#onDownload(it, job, name)), " "] : [];
    this.#files.replaceChildren(...links.flatMap(link));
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
