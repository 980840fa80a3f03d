// A bar chart of the last hour.

import { make } from "./dom.js";
import { moment, phrase, secondsBetween, sum } from "./words.js";

const MINUTES = 60;

/** Draw a stacked bar for each minute of the last hour. `partsOf` gives a minute's [name, value] pairs. */
export function plot(element, { activity, now }, word, partsOf) {
  const total = (minute) => sum(partsOf(minute).map(([, value]) => value));
  const most = Math.max(0, ...activity.map(total));
  const bars = activity.map((minute) => {
    const parts = partsOf(minute).filter(([, value]) => value);
    const title = phrase(moment(minute.start), ...parts.map(([name, value]) => `${name} ${word(value)}`));
    const bar = make("div", { title }, ...parts.map(([name, value]) => segment(name, value / most)));
    bar.style.gridColumn = Math.max(MINUTES - Math.floor(secondsBetween(minute.start, now) / 60), 1);
    return bar;
  });
  const scale = most ? `Peak ${word(most)}` : "Nothing in the last hour";
  element.ariaLabel = scale;
  element.replaceChildren(
    make("span", { className: "scale" }, scale),
    make("div", { className: "bars" }, ...bars),
    make("div", { className: "axis" }, ...["1 h ago", "30 min", "now"].map((text) => make("span", {}, text))),
  );
}

function segment(name, share) {
  const element = make("div", { className: name });
  element.style.height = `${share * 100}%`;
  return element;
}
