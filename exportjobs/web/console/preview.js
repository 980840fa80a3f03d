// The dialog that shows an export's first rows.

import { labelOf } from "./columns.js";
import { $, announce, make } from "./dom.js";
import { describeRequest } from "./request-words.js";
import { api } from "./session.js";
import { count, phrase } from "./words.js";

const NUMBERS = ["integer", "decimal", "float"];

export async function showPreview(request) {
  $("previewing").hidden = false;
  announce("Reading the first rows.");
  const reply = api.post("v1/previews", JSON.stringify(request));
  const { tables } = await reply.finally(() => ($("previewing").hidden = true));
  $("preview-request").textContent = phrase(...describeRequest({ task: request.dataset, request }, 4));
  $("preview-tables").replaceChildren(...tables.flatMap(table));
  $("close-preview").onclick = () => $("preview").close();
  $("preview").onclose = () => $("preview-tables").replaceChildren();
  $("preview").showModal();
}

function table({ dataset, columns, rows, more }) {
  const classes = columns.map(({ type }) => (NUMBERS.includes(type) ? "number" : ""));
  const heading = (column, index) => make("th", { className: classes[index], scope: "col" }, labelOf(column));
  const cell = (value, index) =>
    make("td", { className: classes[index] }, value ?? make("i", { className: "muted" }, "no value"));
  const head = make("thead", {}, make("tr", {}, ...columns.map(heading)));
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map(cell))));
  const extent = more ? `the first ${count(rows.length, "row")}` : `${count(rows.length, "row")} in all`;
  return [
    make("h3", {}, dataset, make("small", {}, ` ${rows.length ? extent : "no rows match"}`)),
    make("div", { className: "sheet", role: "region", ariaLabel: dataset, tabIndex: 0 }, make("table", {}, head, body)),
  ];
}
