// Signing in, and keeping the view that is shown up to date.

import { SignedOut, key, request } from "./api.js";
import { $, act, say } from "./dom.js";
import { Form } from "./form.js";
import { JobList } from "./jobs.js";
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
    me ??= await signIn();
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
    if (error instanceof SignedOut && shown) return location.reload();
    if (current()) say($("trouble"), `${error.message} This page keeps trying.`);
  }
  if (current() && !document.hidden) timer = setTimeout(refresh, pause);
}

async function signIn() {
  const found = await request("GET", "v1/me").catch((error) => {
    if (error instanceof SignedOut) return { signed_in: false, login: "host" };
    throw error;
  });
  $("sign-in").hidden = found.signed_in;
  if (!found.signed_in) return askForLogin(found.login);
  say($("who"), found.owner ?? "Open access");
  $("sign-out").hidden = !key.get();
  $("views").hidden = !found.admin;
  $("key").value = "";
  jobs.welcome(found);
  return found;
}

function askForLogin(login) {
  if (key.get()) say($("key-error"), "That key is not valid, or has been revoked.");
  const withKey = login === "key" || !$("key-login").hidden;
  key.forget();
  $("host-login").hidden = withKey;
  $("key-login").hidden = !withKey;
  if (withKey) $("key").select();
  return null;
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

$("key-login").onsubmit = (event) => {
  event.preventDefault();
  act(event.submitter, $("key-error"), () => {
    const typed = $("key").value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("That is not a key: a key has no spaces or accents.");
    key.set(typed);
    return refresh();
  });
};
$("sign-out").onclick = () => {
  key.forget();
  location.reload();
};
$("use-token").onclick = () => askForLogin("key");
$("reload").onclick = () => location.reload();
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
