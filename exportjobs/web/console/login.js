// Finding out who is looking, and asking for a login if nobody is.

import { Api, ApiError, address } from "./api.js";
import { $, act, say } from "./dom.js";
import { loginAddress } from "./host.js";
import { api } from "./session.js";
import { forget, forgetAll, recall, remember } from "./storage.js";

const LONGEST_KEY = 8000; // Servers refuse a longer header.
const INVALID = "That key is not valid, or has been revoked.";

export function setUpLogin(onSignIn) {
  const showError = (error) => {
    say($("key-error"), error?.message);
    if (error) $("key").select();
  };
  $("key-login").onsubmit = (event) => {
    event.preventDefault();
    act(event.submitter, showError, () => keepKey($("key").value.trim()).then(onSignIn));
  };
  $("sign-out").onclick = () => {
    forgetAll();
    location.reload();
  };
  $("use-token").onclick = () => askForLogin("key");
  $("reload").onclick = () => location.reload();
}

/** Who is signed in. If nobody is, this shows the way to sign in and returns null. */
export async function signIn() {
  const me = await identify(api);
  $("sign-in").hidden = me.signed_in;
  $("site").hidden = !me.site_url;
  if (me.site_url) $("site").href = me.site_url;
  if (!me.signed_in) return askForLogin(me.login, me.login_url);
  // A job's page sends its visitor here for a key.
  const next = new URLSearchParams(location.search).get("next");
  if (next?.startsWith(new URL(address("console/jobs/")).pathname)) location.replace(location.origin + next);
  // What was typed and chosen in this tab is not for the next person who signs in to it.
  if (recall("person") !== person(me)) ["form", "list"].forEach(forget);
  remember("person", person(me));
  say($("who"), me.name ?? me.owner ?? "Open access");
  $("sign-out").hidden = !recall("key");
  $("views").hidden = !me.admin;
  $("key").value = "";
  return me;
}

/** Raise a 401 unless `me` is still the one who is signed in. A login in another tab changes this tab's cookies too. */
export async function confirmSignedIn(me) {
  const now = await api.request("GET", "v1/me");
  if (person(now) !== person(me) || now.admin !== me.admin) throw new ApiError("Someone else has signed in.", 401);
}

const person = ({ signed_in, owner, name }) => JSON.stringify([signed_in, owner, name]);

/** A key is kept only once the service has accepted it, so a bad one cannot spoil the tab's later requests. */
async function keepKey(key) {
  if (key.length > LONGEST_KEY) throw new Error("That is not a key: it is far too long.");
  if (!/^[!-~]+$/.test(key)) throw new Error("That is not a key: a key has no spaces or accents.");
  if (!(await identify(new Api(() => key))).signed_in) throw new Error(INVALID);
  remember("key", key);
}

function identify(caller) {
  return caller.request("GET", "v1/me").catch((error) => {
    // The host's own login or a proxy may refuse the request before the service sees it.
    if ([400, 401, 403, 431].includes(error.status)) return { signed_in: false, login: "host" };
    throw error;
  });
}

function askForLogin(login, loginUrl) {
  if (recall("key")) say($("key-error"), INVALID);
  const withKey = login === "key" || !$("key-login").hidden;
  forget("key");
  $("login").hidden = !loginUrl;
  $("reload").hidden = Boolean(loginUrl);
  if (loginUrl) $("login").href = loginAddress(loginUrl);
  $("host-login").hidden = withKey;
  $("key-login").hidden = !withKey;
  if (withKey) $("key").select();
  return null;
}
