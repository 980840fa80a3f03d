// What the caller may export, from `GET /v1/datasets`.

import { api } from "./session.js";

const FIRST_RETRY = 2000;
const SLOWEST_RETRY = 30_000;

let datasets = null;
let loading = null;
let retryDelay = FIRST_RETRY;
let retryAt = 0;

export const allDatasets = () => datasets ?? [];

export const findDataset = (name) => datasets?.find((dataset) => dataset.name === name);

/** Load the list if it is needed: at first, and again while `shown` has no columns, as when its database is away. */
export async function loadDatasets(shown) {
  const isIncomplete = shown && !shown.columns && !shown.members;
  if (datasets && !(isIncomplete && Date.now() >= retryAt)) return;
  loading ??= api.request("GET", "v1/datasets").finally(() => (loading = null));
  ({ datasets } = await loading);
  retryAt = Date.now() + retryDelay;
  retryDelay = Math.min(retryDelay * 1.5, SLOWEST_RETRY);
}
