// Modal questions and messages.

import { h } from "./dom.js";
import { problem } from "./parts.js";

/** Resolves, once it is closed, to whether `action` was chosen. */
export function dialog(title, body, action) {
  const buttons = [
    h("button", { autofocus: true }, action ? "Cancel" : "Close"),
    action && h("button.danger", { value: "yes" }, action),
  ];
  const content = h("form", { method: "dialog" }, h("h2", title), body, h("div.send", buttons));
  const element = h("dialog", { "aria-label": title }, content);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      element.remove();
      resolve(element.returnValue === "yes");
    };
  });
}

/** A button for something that can be refused. With `confirm`, it asks that first. */
export function actionButton(label, act, { confirm, ...attributes } = {}) {
  async function onclick({ currentTarget: button }) {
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
