"use strict";

const PAUSE_MS = 1000;
const main = document.querySelector("main");

// Changes only what differs, so that scrolling, a selection and a tooltip outlast an update.
function patch(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName) {
    shown.replaceWith(fresh);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
  } else if (!shown.isEqualNode(fresh)) {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    const before = [...shown.childNodes];
    const after = [...fresh.childNodes];
    after.forEach((node, place) => (before[place] ? patch(before[place], node) : shown.append(node)));
    before.slice(after.length).forEach((node) => node.remove());
  }
}

async function update() {
  try {
    const answer = await fetch(".", { signal: AbortSignal.timeout(10 * PAUSE_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    patch(main, page.querySelector("main"));
  } catch {
    if (!main.classList.contains("past")) {
      main.classList.add("past");
      main.querySelector("#notice b").textContent = "The lab has ended, or mcastlab view has.";
    }
  }
  setTimeout(update, PAUSE_MS);
}

setTimeout(update, PAUSE_MS);
