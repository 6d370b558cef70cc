// Fetches the page again and changes only what differs, so that focus, typing, selection and zoom survive.
"use strict";

const LEAST_PAUSE = 2000, MOST_PAUSE = 10000, PATIENCE = 30000;
const REST = 40; // A page that took a while is asked for less often.
const pulse = document.getElementById("pulse");

function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const { name } of [...node.attributes]) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  if (!node.dataset.chart) patchChildren(node, [...wanted.childNodes]);
}

function patchChildren(parent, wanted) {
  wanted.forEach((child, index) => {
    const isAlike = (node) => node.nodeName === child.nodeName && node.id === child.id;
    const present = parent.childNodes[index] ?? null;
    const kept = child.id ? [...parent.children].find(isAlike) : present && isAlike(present) && present;
    if (kept) patch(kept, child);
    if (!kept || kept !== present) parent.insertBefore(kept || child, present);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

async function fetchMain() {
  try {
    // The address may hold a user name and password, which fetch refuses.
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE) });
    return response.ok && new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  } catch {
    return null;
  }
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden) {
    const main = await fetchMain();
    pulse.textContent = main ? "Live" : "Disconnected";
    pulse.classList.toggle("lost", !main);
    if (main) patch(document.querySelector("main"), main);
    drawCharts();
  }
  setTimeout(refresh, Math.min(MOST_PAUSE, Math.max(LEAST_PAUSE, REST * (performance.now() - began))));
}

if (pulse) setTimeout(refresh, LEAST_PAUSE);
