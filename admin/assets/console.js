// The little that HTML and htmx do not do by themselves.

/** @param {string} message */
function warn(message) {
  const toast = Object.assign(document.createElement("p"), { className: "toast bad" });
  toast.textContent = message;
  document.getElementById("notices")?.replaceChildren(toast);
}

// A request that got no answer must not look like one that worked.
document.addEventListener("htmx:error", (event) => {
  const message = "Remit did not answer, so this may not have happened. Check, then try again.";
  const outcome = /** @type {Element} */ (event.target).querySelector?.(":scope > .outcome");
  if (outcome) {
    const note = Object.assign(document.createElement("p"), { className: "note bad" });
    note.textContent = message;
    outcome.replaceChildren(note);
  } else {
    warn("Remit did not answer, so this page may be out of date.");
  }
});

document.addEventListener("htmx:after:swap", (event) => {
  const form = /** @type {Element} */ (event.target).closest?.("form");
  form?.querySelector(".outcome > *")?.scrollIntoView({ block: "nearest" });
});

// HTML can do this by itself only in the newest browsers, and Stop must open in any.
document.addEventListener("click", ({ target }) => {
  const clicked = /** @type {Element} */ (target);
  const id = clicked.closest("[data-opens]")?.getAttribute("data-opens");
  const dialog = id && document.getElementById(id);
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
  clicked.closest("[data-closes]")?.closest("dialog")?.close();
});

document.addEventListener("click", async ({ target }) => {
  const button = /** @type {Element} */ (target).closest("[data-copy]");
  const source = button?.previousElementSibling;
  if (!button || !source) return;
  getSelection()?.selectAllChildren(source);
  // Browsers give no clipboard to plain HTTP on another machine.
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

document.addEventListener("keydown", (event) => {
  const typing = /** @type {Element} */ (event.target).matches("input, textarea, select");
  /** @type {HTMLInputElement | null} */
  const search = document.querySelector("main input[type=search]");
  if (event.key !== "/" || typing || !search) return;
  event.preventDefault();
  search.focus();
});

// A sign-in link holds its secret after the `#`, which a browser never sends or passes on.
function followLink() {
  const field = document.getElementById("token");
  if (!(field instanceof HTMLInputElement) || !location.hash.startsWith("#remit_link_")) return;
  field.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  field.form?.requestSubmit();
}
document.addEventListener("htmx:after:process", followLink);
addEventListener("hashchange", followLink);
if (document.querySelector("[data-htmx-powered]")) followLink();
