// Fills the inventory's filters with their options when the reader comes near them.

const form = document.querySelector("[data-choices]");
let asked = false;

async function fill() {
  if (asked) return;
  asked = true;
  const reply = await fetch(form.dataset.choices + location.search, { redirect: "error" }).catch(() => null);
  asked = Boolean(reply?.ok);
  document.getElementById("toast").textContent = asked ? "" : "The filters could not be loaded. Reload the page.";
  if (!asked) return;
  const filled = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const { name, options } of filled.querySelectorAll("select")) {
    const select = form.elements[name];
    if (!select) continue;
    const { value } = select;
    select.replaceChildren(select.options[0], ...[...options].slice(1));
    select.value = value;
  }
}

if (form) {
  form.addEventListener("pointerenter", fill);
  form.addEventListener("focusin", fill);
  // A touch gives no notice, and a phone's list of options does not change once it is open.
  if (matchMedia("(any-pointer: coarse)").matches || form.matches(":hover, :focus-within")) fill();
}
