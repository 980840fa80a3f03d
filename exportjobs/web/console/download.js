// Saving a job's files.

import { ApiError, address, jobPath } from "./api.js";
import { make } from "./dom.js";

const GONE = "The file has expired or was erased.";

/** The job's one file or its parts. `result` is each one's link, which only the job's owner is given. */
export const filesOf = (job) => job.files ?? (job.file ? [{ ...job.file, result: job.result }] : []);

/** A browser does not tell a page that a download failed, so this first gets a fresh link and checks that it works. */
export async function download(api, jobId, index) {
  let link;
  try {
    link = filesOf(await api.request("GET", jobPath(jobId)))[index]?.result;
    if (link) await api.request("HEAD", link);
  } catch (error) {
    const reason = [404, 410].includes(error.status) ? GONE : error.message;
    throw new ApiError(`The download failed. ${reason}`, error.status);
  }
  if (!link) throw new ApiError(`The download failed. ${GONE}`, 410);
  make("a", { href: address(link), download: "" }).click();
}

/** A real link, which can be copied or opened in a new tab. A plain click calls `onClick` in place of following it. */
export function downloadLink(properties, onClick) {
  const link = make("a", { download: "", ...properties });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    onClick(link);
  };
  return link;
}
