// Making and changing elements. Text is only ever set as text, and the console's policy refuses any other way.

const DOUBLE_CLICK = 600; // milliseconds; also about as long as a person takes to see that the page has changed

const settling = new WeakMap();

export const $ = (id) => document.getElementById(id);

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** The same text is left alone, so that a selection survives a poll and a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== (text || "")) element.textContent = text || "";
}

/** Show the text, or with none, hide the element. */
export function say(element, text) {
  element.hidden = !text;
  setText(element, text);
}

/** Tell a screen reader. */
export function announce(text) {
  $("news").textContent = text;
}

/** Keep the pointer off an element that has just appeared or moved, since a click now was aimed at something else. */
export function settle(element) {
  clearTimeout(settling.get(element));
  element.style.pointerEvents = "none";
  settling.set(
    element,
    setTimeout(() => (element.style.pointerEvents = ""), DOUBLE_CLICK),
  );
}

/** A person may have set their double click to be slower than ours, and the browser knows one when it sees it. */
export function ignoreSecondClicks(element) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button, a")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  element.addEventListener("click", ignore, { capture: true });
}

/** A key that is held down repeats, and each repeat of Enter would press a button or submit a form again. */
export function ignoreHeldEnter(element) {
  const ignore = (event) =>
    event.repeat && event.key === "Enter" && !event.target.matches("textarea") && event.preventDefault();
  element.addEventListener("keydown", ignore);
}

/**
 * Run a button's action once, however fast it is pressed again. `showError` is called with nothing as the action
 * starts, and with the error if it fails. The button is not `disabled`, which would lose the keyboard's focus.
 */
export async function act(button, showError, action) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  showError();
  try {
    await Promise.all([action(), pause(DOUBLE_CLICK)]);
  } catch (error) {
    showError(error);
  } finally {
    button.ariaDisabled = null;
  }
}
