// Keeping the view that is shown up to date.

import { $, say } from "./dom.js";
import { Form } from "./form.js";
import { JobList } from "./jobs.js";
import { setUpLogin, signIn } from "./login.js";
import { showService } from "./service.js";

const SOON = 500;
const LATER = 4000;

const jobs = new JobList(refresh);
const form = new Form(() => jobs.showNewest());
let me = null;
let shown = false;
let turn = 0;
let timer;

/** Bring the page up to date now, and again soon or later. Replies to an earlier call are dropped. */
async function refresh() {
  const mine = ++turn;
  const current = () => mine === turn;
  let pause = LATER;
  clearTimeout(timer);
  try {
    if (!me && (me = await signIn())) jobs.welcome(me);
    if (!me || !current()) return say($("trouble"), "");
    if (showView() === "service") {
      await showService(current);
    } else {
      const [busy] = await Promise.all([jobs.load(current), form.loadOnce()]);
      if (busy) pause = SOON;
    }
    shown = true;
    say($("trouble"), "");
  } catch (error) {
    // A reload leaves nothing of this person's on the page. Before anything is shown, it could go on for ever.
    if (error.signedOut && shown) return location.reload();
    if (current()) say($("trouble"), `${error.message} This page keeps trying.`);
  }
  if (current() && !document.hidden) timer = setTimeout(refresh, pause);
}

function showView() {
  const view = me.admin && location.hash === "#/service" ? "service" : "exports";
  for (const link of $("views").children) {
    const name = link.hash.slice(2);
    link.ariaCurrent = name === view ? "page" : null;
    $(name).hidden = name !== view;
  }
  return view;
}

setUpLogin(refresh);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
