// The graph page. The URL holds its state, and the service renders the drawing, the panel and the matches.

import { UNREACHABLE, call } from "./api.js";
import { Viewport } from "./viewport.js";

const explorer = document.querySelector(".explorer");
const [stage, panel, matches, search] = [".stage", ".panel", ".matches", ".finder input"].map((part) =>
  explorer.querySelector(part),
);
const viewport = new Viewport(stage);
const latest = new Map();
const FIRST_VALUES = 24;
let state;

// In a bundle, every request and address names the part.
const queryOf = (fields) =>
  new URLSearchParams(Object.entries({ ...fields, part: explorer.dataset.part }).filter(([, value]) => value));
const boxAt = (position) => stage.querySelector(`.box[data-at="${CSS.escape(position ?? "")}"]`);

// False if it failed, or a later request for the same place has overtaken it.
async function load(place, part, fields) {
  const turn = Symbol();
  latest.set(place, turn);
  place.ariaBusy = "true";
  const reply = await fetch(`${location.pathname}/${part}?${queryOf(fields)}`).catch(() => null);
  const text = await reply?.text().catch(() => null);
  if (latest.get(place) !== turn) return false;
  place.ariaBusy = null;
  if (reply?.redirected) location.reload();
  else if (reply?.ok && text) {
    place.innerHTML = text;
    return true;
  }
  const cause = text && new DOMParser().parseFromString(text, "text/html").querySelector("main p");
  const textContent = cause?.textContent ?? UNREACHABLE;
  place.replaceChildren(Object.assign(document.createElement("p"), { textContent, role: "alert" }));
  return false;
}

function select(at) {
  state.at = at;
  history.replaceState(null, "", `?${queryOf(state)}`);
  for (const old of stage.querySelectorAll(".box[aria-current]")) old.ariaCurrent = null;
  for (const old of stage.querySelectorAll(".lit")) old.classList.remove("lit");
  const box = boxAt(at);
  if (box) {
    box.ariaCurrent = "true";
    for (const arrow of stage.querySelectorAll(`[data-ends~="${box.dataset.index}"]`)) arrow.classList.add("lit");
  }
  // On a narrow screen the panel is below the drawing, and the two fill the screen.
  if (box && panel.offsetTop > stage.offsetTop) explorer.scrollIntoView({ block: "end" });
  load(panel, "panel", { view: state.view, scope: state.scope, at }).then(() => (panel.scrollTop = 0));
}

// Only the browser knows how wide a name is in its font. Measuring all of them first takes a single layout.
function narrowLongNames(world) {
  const room = Number(world.dataset.textWidth);
  const tooWide = [...world.querySelectorAll(".box text")].filter((text) => text.getComputedTextLength() > room);
  for (const text of tooWide) {
    text.setAttribute("textLength", room);
    text.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
}

// `near` is the position of a node to bring into view, where none is chosen.
async function draw(fields, near) {
  const hadFocus = explorer.contains(document.activeElement);
  if (!(await load(stage, "drawing", fields))) return;
  const canvas = stage.querySelector(".canvas");
  narrowLongNames(canvas.querySelector(".world"));
  const { scope, at, open } = canvas.dataset;
  state = { view: fields.view, scope, open };
  select(at);
  const anchor = near && (boxAt(near) ?? stage.querySelector(`[data-group^="${CSS.escape(near)}x"]`));
  if (boxAt(at)) viewport.show(boxAt(at));
  else if (anchor) viewport.show(anchor, 0.25);
  else viewport.start();
  if (hadFocus) (boxAt(at) ?? (anchor || canvas)).focus({ preventScroll: true });
}

function go(fields, near) {
  const next = { view: state?.view, ...fields };
  history.pushState(null, "", `?${queryOf(next)}`);
  draw(next, near);
}

// A search hit is zoomed to. Any other box moves only if it is out of view.
function activate({ at, scope = state.scope, group, fold, open: all }, isHit = false) {
  const open = state.open.split(".").filter(Boolean);
  if (all !== undefined) go({ scope, open: all, at: all && state.at });
  else if (group) go({ scope, open: [...open, group].join(".") }, group.split("x")[0]);
  else if (fold) go({ scope, open: open.filter((key) => key !== fold).join(".") }, fold.split("x")[0]);
  else if (scope !== state.scope) go({ scope, at });
  else if (at === undefined || boxAt(at)) {
    select(at);
    if (isHit) viewport.show(boxAt(at));
    else if (at) viewport.keepInView(boxAt(at));
  } else go({ scope, open: state.open, at });
}

const ACTIVE = ".box[role], a[data-scope], .trail button";

explorer.addEventListener("click", (event) => {
  const target = event.target.closest(ACTIVE);
  const zoom = event.target.closest("[data-zoom]")?.dataset.zoom;
  if (zoom) return zoom === "fit" ? viewport.fit() : viewport.zoom(Number(zoom));
  if (!state || event.ctrlKey || event.metaKey) return;
  if (target) {
    event.preventDefault();
    activate(target.dataset, matches.contains(target));
    if (matches.contains(target)) (boxAt(target.dataset.at) ?? search).focus({ preventScroll: true });
    matches.hidden = true;
  } else if (event.target.closest(".canvas") && state.at) select(undefined);
});

stage.addEventListener("keydown", (event) => {
  if (event.key === "Escape") select(undefined);
  if (!event.target.matches(".box") || !["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  activate(event.target.dataset);
  if (event.target.dataset.at) panel.focus();
});
stage.addEventListener("focusin", ({ target }) => target.matches(".box:focus-visible") && viewport.keepInView(target));
panel.addEventListener("keydown", ({ key }) => key === "Escape" && boxAt(state.at)?.focus({ preventScroll: true }));

async function showValues({ target: details }) {
  const place = details.querySelector("pre");
  if (!details.open || !details.dataset.tensor || place.dataset.read) return;
  const query = queryOf({ name: details.dataset.tensor, limit: FIRST_VALUES });
  try {
    const { values } = await call("GET", `/audits/${explorer.dataset.audit}/tensors/values?${query}`);
    if (!values) throw new Error("There are no values to read.");
    const texts = values.map((value) => (typeof value === "number" && value % 1 ? +value.toPrecision(6) : `${value}`));
    place.textContent = texts.join(", ") + (details.dataset.count > values.length ? ", …" : "");
    place.dataset.read = "true";
  } catch (error) {
    place.textContent = error.message;
  }
}
panel.addEventListener("toggle", showValues, true);

let typing;
async function find() {
  clearTimeout(typing);
  if (search.value.trim()) await load(matches, "matches", { view: state?.view, q: search.value });
  matches.hidden = !search.value.trim();
}
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(find, 150);
});
search.parentElement.addEventListener("keydown", async (event) => {
  const stops = [search, ...matches.querySelectorAll("a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    matches.hidden = stops.length === 1;
    stops[stops.indexOf(event.target) + step]?.focus();
  } else if (event.key === "Escape") {
    matches.hidden = true;
    search.focus();
  } else if (event.key === "Enter" && event.target === search) {
    await find();
    matches.querySelector("a")?.click();
  }
});
document.addEventListener("click", ({ target }) => target.closest(".finder") || (matches.hidden = true));

const drawFromUrl = () => draw(Object.fromEntries(new URLSearchParams(location.search)));
addEventListener("popstate", drawFromUrl);
drawFromUrl();
