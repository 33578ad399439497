// Asks for the page again every few seconds, and changes only what differs, so that focus, scrolling,
// a selection and a half-filled form all stay. Everything else works without this file.
"use strict";

const main = document.getElementById("main");
const live = document.getElementById("live");
const lost = document.getElementById("lost");

function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data === wanted.data) return;
    if (wanted.data.startsWith(node.data)) node.appendData(wanted.data.slice(node.length));
    else node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
}

// Children are matched by their ids, and those without one by their order among others of their kind.
function keyed(parent) {
  const counts = new Map();
  return [...parent.childNodes].map((node) => {
    const kind = `${node.nodeName}#${node.id ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  });
}

function updateChildren(parent, wanted) {
  const present = new Map(keyed(parent));
  const children = keyed(wanted).map(([key, child]) => {
    if (!present.has(key)) return child;
    update(present.get(key), child);
    return present.get(key);
  });
  const kept = new Set(children);
  for (const node of present.values()) if (!kept.has(node)) node.remove();
  // Moving a node would take the focus from it, so others are moved around that one.
  let next = null;
  for (const child of children.reverse()) {
    const isInPlace = child.parentNode === parent && child.nextSibling === next;
    if (!isInPlace && !(child.parentNode === parent && child.contains(document.activeElement))) {
      parent.insertBefore(child, next);
    }
    next = child;
  }
}

function keepingLogAtItsEnd(change) {
  const before = document.getElementById("log-text");
  const follows = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 24;
  change();
  if (follows) showEndOfLog();
}

function showEndOfLog() {
  const log = document.getElementById("log-text");
  if (log) log.scrollTop = log.scrollHeight;
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const wanted = page.getElementById("main");
  if (!wanted.dataset.poll) throw new Error("This is another server.");
  document.title = page.title;
  keepingLogAtItsEnd(() => update(main, wanted));
}

async function keepRefreshing() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, main.dataset.poll * 1000));
    if (document.hidden || !live.checked) continue;
    lost.hidden = await refresh().then(() => true, () => false);
  }
}

document.addEventListener("keydown", (event) => {
  const open = main.querySelector("details.action[open]");
  if (event.key === "Escape" && open) {
    open.open = false;
    open.querySelector("summary").focus();
  } else if (event.key === "/" && live && !event.target.matches("input, select")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});

document.addEventListener("click", (event) => {
  for (const open of main.querySelectorAll("details.action[open]")) {
    if (!open.contains(event.target)) open.open = false;
  }
});

if (live) {
  const address = new URL(location.href);
  if (address.searchParams.has("notice")) {
    address.searchParams.delete("notice");
    history.replaceState(null, "", address);
  }
  showEndOfLog();
  keepRefreshing();
}
