// Keeping the view that is shown up to date.

import { $, ignoreHeldEnter, say } from "./dom.js";
import { Form } from "./form.js";
import { JobList } from "./jobs.js";
import { confirmSignedIn, setUpLogin, signIn } from "./login.js";
import { showService } from "./service.js";

const SOON = 500;
const LATER = 4000;
const SLOW = 3000;

const jobs = new JobList(refresh);
const form = new Form((job) => jobs.reveal(job));
let me = null;
let shown = false;
let latestCall = 0;
let timer;

/** Bring the page up to date now, and again soon or later. Replies to an earlier call are dropped. */
async function refresh() {
  const call = ++latestCall;
  const current = () => call === latestCall;
  let delay = LATER;
  clearTimeout(timer);
  timer = setTimeout(() => $("trouble").hidden && warn("The service is not answering."), SLOW);
  try {
    if (!me && (me = await signIn())) jobs.welcome(me);
    if (me && (await loadView(current))) delay = SOON;
    shown ||= Boolean(me);
    if (current()) warn("");
  } catch (error) {
    // A reload leaves nothing of this person's on the page. Before anything is shown, it could go on for ever.
    if (error.signedOut && shown) return location.reload();
    if (current()) warn(error.message);
  }
  if (!current()) return;
  clearTimeout(timer);
  if ((me || !$("trouble").hidden) && !document.hidden) timer = setTimeout(refresh, delay);
}

function warn(trouble) {
  say($("trouble"), trouble && `${trouble} This page keeps trying, and may be out of date.`);
}

/** Returns whether the view is likely to change soon. */
async function loadView(stillWanted) {
  const view = me.admin && location.hash === "#/service" ? "service" : "exports";
  for (const link of $("views").children) {
    const name = link.hash.slice(2);
    link.ariaCurrent = name === view ? "page" : null;
    $(name).hidden = name !== view;
  }
  // Nothing is shown until it is known to be for the person whom the page names.
  const confirmed = shown ? confirmSignedIn(me) : null;
  const mayShow = async () => (await confirmed, stillWanted());
  const loads = view === "service" ? [showService(mayShow)] : [jobs.load(mayShow), form.load()];
  const [busy] = await Promise.all([...loads, confirmed]);
  if (!shown) jobs.redraw();
  return busy;
}

ignoreHeldEnter(document);
setUpLogin(refresh);
addEventListener("hashchange", refresh);
addEventListener("focus", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
