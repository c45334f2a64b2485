// Modal questions and messages.

import { h } from "./dom.js";
import { form, problem } from "./parts.js";

/** Resolves, once it is closed, to whether `action` was chosen. */
export function dialog(title, body, action) {
  const buttons = [
    h("button", { autofocus: true }, action ? "Cancel" : "Close"),
    action && h("button.danger", { value: "yes" }, action),
  ];
  const content = h("form", { method: "dialog" }, h("h2", title), body, h("div.send", buttons));
  const element = open(title, content);
  return new Promise((resolve) => {
    element.onclose = () => resolve(element.returnValue === "yes");
  });
}

/** A form that stays open, and shows why, until `send` takes its values. */
export function formDialog(title, action, send, ...fields) {
  const close = () => element.close();
  const content = form(action, (values) => send(values).then(close), h("h2", title), fields);
  content.querySelector(".send").prepend(h("button", { type: "button", onclick: close }, "Cancel"));
  const element = open(title, content);
}

function open(title, content) {
  const element = h("dialog", { "aria-label": title }, content);
  element.addEventListener("close", () => element.remove());
  document.body.append(element);
  element.showModal();
  return element;
}

/** A button for something that can be refused. With `confirm`, it asks that first. */
export function actionButton(label, act, { confirm, ...attributes } = {}) {
  async function onclick({ currentTarget: button, detail: clicks }) {
    // By a double click's second half, the list may have moved another row's button under it.
    if (clicks > 1) return;
    if (button.working || (confirm && !(await dialog(confirm[0], h("p", confirm[1]), label))))
      return;
    button.working = true;
    document.body.classList.add("working");
    await act().catch((error) => dialog("That did not work", problem(error)));
    document.body.classList.remove("working");
    button.working = false;
  }
  return h(confirm ? "button.danger" : "button", { type: "button", onclick, ...attributes }, label);
}
