// Saving a job's files.

import { ApiError, address, jobPath } from "./api.js";
import { make } from "./dom.js";
import { t } from "./host.js";

/** The job's one file or its parts. `result` is each one's link, which only the job's owner is given. */
export const filesOf = (job) => job.files ?? (job.file ? [{ ...job.file, result: job.result }] : []);

/** Those files, and the file of present keys that an incremental export may have beside them. */
export const allFilesOf = (job) => [...filesOf(job), job.keys ?? []].flat();

/**
 * Save a job's whole result, or only the file with this name. A browser does not tell a page that a download failed, so
 * this first gets a fresh link and checks that it works.
 */
export async function download(api, jobId, name = null) {
  const failed = (reason, status) => new ApiError(`${t("The download failed.")} ${reason}`, status);
  const gone = t("The file has expired or was erased.");
  let link;
  try {
    const job = await api.request("GET", jobPath(jobId));
    link = name === null ? (job.result ?? job.zip) : allFilesOf(job).find((file) => file.name === name)?.result;
    if (link) await api.request("HEAD", link);
  } catch (error) {
    throw failed([404, 410].includes(error.status) ? gone : error.message, error.status);
  }
  if (!link) throw failed(gone, 410);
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
