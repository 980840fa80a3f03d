// Making and changing elements. Text is only ever set as text, and the page's policy refuses any other way.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Show the text, or with none, hide the element. The same text is left alone, so that a selection survives a poll. */
export function say(element, text) {
  element.hidden = !text;
  if (element.textContent !== (text || "")) element.textContent = text || "";
}

/** Tell a screen reader. */
export function announce(text) {
  $("news").textContent = text;
}

/** Run a button's action once at a time, and show any error. A `disabled` button would lose the keyboard's focus. */
export async function act(button, errorElement, action) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  say(errorElement, "");
  try {
    await action();
  } catch (error) {
    say(errorElement, error.message);
  } finally {
    button.ariaBusy = null;
  }
}
