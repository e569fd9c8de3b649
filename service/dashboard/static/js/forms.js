// Sends each form with `data-call="METHOD /route"` to the API as JSON, and shows a refusal in place.

import { ROOT, call } from "./api.js";
import { clearConflict, showConflict, titleOf } from "./conflicts.js";
import { draftSaved, rebaseDraft, valuesOf } from "./drafts.js";

// By a field's `data-as`. An empty field is left out, unless it is `nullable`.
const READERS = {
  json: JSON.parse,
  patterns: (text) => text.split(/[\s,]+/).filter(Boolean),
  days: (days) => new Date(Date.now() + days * 86_400_000).toISOString(),
};

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// With this key, a request that is repeated after its reply was lost gets the same audit or reaudit back.
const once = (form) => ({ "Idempotency-Key": (form.dataset.key ??= randomKey()) });

// By a form's `data-then`. All but `secret` leave the page.
const NEXT_STEPS = {
  reload: () => location.reload(),
  go: (form) => location.assign(form.dataset.to),
  audit: (_, audit) => location.assign(`${ROOT}/audits/${audit.id}`),
  reaudit: (_, reaudit) => location.assign(`${ROOT}/reaudits/${reaudit.id}`),
  async rerun(form) {
    const audit = await call("POST", `/audits/${form.dataset.audit}/rerun`, undefined, once(form)).catch((error) => {
      throw new Error(`The waiver is saved, but the audit could not be run again. ${error.message}`);
    });
    NEXT_STEPS.audit(form, audit);
  },
  secret(form, reply) {
    form.closest("dialog")?.close();
    const dialog = document.getElementById("secret");
    dialog.querySelector("pre").textContent = reply.token ?? reply.secret;
    dialog.addEventListener("close", NEXT_STEPS.reload);
    dialog.showModal();
    form.ariaBusy = null;
  },
};

function bodyOf(form) {
  if (form.dataset.text) return form.elements[form.dataset.text].value;
  const fields = [...form.elements].filter((field) => field.name);
  if (!fields.length) return undefined;
  const body = {};
  for (const { name, value, type, checked, dataset } of fields) {
    if (type === "checkbox") (body[name] ??= []).push(...(checked ? [value] : []));
    else if (value.trim()) body[name] = (READERS[dataset.as] ?? String)(value);
    else if ("nullable" in dataset) body[name] = null;
  }
  return body;
}

const refusalOf = (form) => form.querySelector(".refusal") ?? document.getElementById("toast");

export function showRefusal(form, error) {
  const place = refusalOf(form);
  const errors = error?.errors ?? [];
  const isAbout = (error, field) => error.field.split(".")[0] === field.name;
  for (const field of form.elements) field.ariaInvalid = errors.some((error) => isAbout(error, field)) ? "true" : null;
  const lines = errors.map((error) => {
    const named = [...form.elements].find((field) => isAbout(error, field));
    return named && errors.length === 1 ? error.message : `${named ? titleOf(named) : error.field}: ${error.message}`;
  });
  place.textContent = lines.join("\n") || (error?.message ?? "");
  clearConflict(form);
  const field = form.querySelector('[aria-invalid="true"]');
  field?.focus();
  if (field?.type === "textarea") selectLine(field, /\bline (\d+)/i.exec(place.textContent)?.[1]);
}

function selectLine(field, number) {
  const lines = field.value.split("\n");
  if (!number || number > lines.length) return;
  const end = lines.slice(0, number).join("\n").length;
  field.setSelectionRange(end - lines[number - 1].length, end);
}

// A form with `data-editor`, such as Remove, acts on what that other form edits.
const editorOf = (form) => document.getElementById(form.dataset.editor) ?? form;

async function send(form) {
  const editor = editorOf(form);
  const { etag } = editor.dataset;
  const headers = { ...(etag && { "If-Match": etag }), ...(["audit", "reaudit"].includes(form.dataset.then) && once(form)) };
  const sent = valuesOf(form);
  // If only the rerun failed, another try must not save the same waiver twice.
  const isSaved = form.dataset.saved === JSON.stringify(sent);
  const reply = isSaved ? null : await call(...form.dataset.call.split(" "), bodyOf(form), headers);
  if (form.dataset.then === "rerun" && !isSaved) {
    form.dataset.saved = JSON.stringify(sent);
    // A rerun from before this waiver would not have it.
    delete form.dataset.key;
  }
  if (editor === form) draftSaved(form, sent);
  else rebaseDraft(editor, form.dataset.etagAfter);
  await NEXT_STEPS[form.dataset.then ?? "reload"](form, reply);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.call || event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  // It stays busy after a success: this page takes clicks until the next one has arrived.
  form.ariaBusy = "true";
  const editor = editorOf(form);
  showRefusal(editor, null);
  try {
    await send(form);
  } catch (error) {
    showRefusal(editor, error);
    if (error.status === 412 && !(await showConflict(editor))) {
      refusalOf(editor).append(" Reload the page to see the change.");
    }
    form.ariaBusy = null;
  }
});

// The second click of a double click can reach the next page, whose button is in the same place.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.form?.dataset.call) event.preventDefault();
});

// Back can bring a page back as it was left.
addEventListener("pageshow", ({ persisted }) => {
  for (const form of persisted ? document.querySelectorAll("form[data-call]") : []) {
    form.ariaBusy = null;
    delete form.dataset.key;
    delete form.dataset.saved;
  }
});
