// Aims the Promote dialog at the alias that is typed, and says what that alias points to now.

const field = document.getElementById("promote-alias");
const { form } = field;

function aim() {
  const alias = field.value.trim();
  const current = [...field.list.options].find((option) => option.value === alias)?.dataset;
  form.dataset.call = `PUT ${form.dataset.route}${encodeURIComponent(alias)}`;
  // If someone has moved it since this page was loaded, the service refuses.
  form.elements.expected_audit_id.value = current?.audit ?? "null";
  document.getElementById("promote-note").textContent = current
    ? `${alias} currently points to version ${current.version}.`
    : alias && "This creates a new alias.";
}

form.addEventListener("input", aim);
// The event comes before the fields are reset.
form.addEventListener("reset", () => setTimeout(aim));
form.addEventListener("submit", aim);
aim();
