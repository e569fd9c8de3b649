// While a delivery or a reaudit is pending, keeps each `data-live` part of the page up to date. An open log stays open.

const SECONDS = 2;
const CONTROLS = "a, button, summary";

function replace(part, fresh) {
  for (const log of part.querySelectorAll("[id] > details[open]")) {
    fresh.querySelector(`#${log.parentElement.id} > details`)?.setAttribute("open", "");
  }
  if (part.isEqualNode(fresh)) return;
  const holder = part.contains(document.activeElement) && document.activeElement.closest("[id]");
  const place = holder && [...holder.querySelectorAll(CONTROLS)].indexOf(document.activeElement);
  part.replaceWith(fresh);
  if (holder) document.getElementById(holder.id)?.querySelectorAll(CONTROLS)[place]?.focus({ preventScroll: true });
}

const isInUse = (part) =>
  part.querySelector("dialog[open], [aria-busy]") || (!getSelection().isCollapsed && getSelection().containsNode(part, true));

async function refresh() {
  const reply = await fetch(location.href, { redirect: "error" });
  if (!reply.ok) return;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !isInUse(part)) replace(part, fresh);
  }
}

async function follow() {
  while (document.querySelector("[data-live] .status.pending")) {
    await new Promise((resume) => setTimeout(resume, SECONDS * 1000));
    // The service may be restarting.
    if (!document.hidden) await refresh().catch(() => {});
  }
}

follow();
