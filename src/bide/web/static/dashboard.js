// Pages work without this. It keeps one up to date in place, and sends its forms without leaving it.
const main = document.querySelector("main");
const toast = document.getElementById("toast");
const live = document.getElementById("live");
const DAY = 86400000;
const still = "still" in main.dataset || document.getElementById("outcome"); // A question must not change under its answer.
const DOUBLE_CLICK = 500;
const edited = new WeakSet();
let changes, ticking, going, fading, refreshing, again, skew, pointer;

const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// Changes only what differs, so that focus, selection, scrolling and what has been typed all stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (edited.has(old)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-disabled" || value === old.getAttribute(name)) continue;
    if (name === "tabindex" && old === document.activeElement) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const key = (node) => node.getAttribute?.("id") ?? node.nodeName; // a form's field can shadow its `id`
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let place = old.firstChild;
  for (const [match, node] of pairs) {
    if (match) morph(match, node);
    if (match && match === place) place = place.nextSibling;
    else if (match?.contains(document.activeElement)) {
      while (place !== match) { // moving it would lose the focus, so what is in its way moves instead
        const passed = place;
        place = place.nextSibling;
        passed.remove();
      }
      place = match.nextSibling;
    } else old.insertBefore(match ?? node, place);
  }
}

const underPointer = () => pointer && document.elementFromPoint(...pointer)?.closest("button");
const deed = (button) => button?.form && [button.form.action, button.value, ...hidden(button.form)].join();
const hidden = (form) => [...form.querySelectorAll("input[type=hidden]")].map((input) => input.value);

// A button that has just come under the pointer, or has just changed its meaning, is not the one that was aimed at.
function disarm(button, aimedAt) {
  if (button?.form?.method !== "post" || deed(button) === aimedAt) return;
  button.ariaDisabled = "true";
  setTimeout(() => (button.ariaDisabled = null), DOUBLE_CLICK);
}

function update(fresh) {
  const focused = document.activeElement;
  const [pointedAt, chosen] = [deed(underPointer()), deed(focused)];
  const around = [];
  for (let part = focused; main.contains(part); part = part.parentElement) around.push(part);
  morph(main, fresh);
  disarm(underPointer(), pointedAt);
  if (focused.isConnected) return focused.role === "switch" || disarm(focused, chosen);
  // The focus goes to what held the control, and never to another run's button, which Enter would then press.
  const nearest = around.find((part) => part.isConnected && part.hasAttribute("id"));
  nearest?.setAttribute("tabindex", "-1");
  nearest?.focus({ preventScroll: true });
}

function refresh() {
  again = true;
  return (refreshing ??= (async () => {
    while (again) {
      again = false;
      const response = await fetch(location.href).catch(() => null);
      const page = response && (await parse(response));
      const fresh = page?.getElementById("main");
      if (!fresh?.dataset.now) return show("lost", "Not connected");
      if (response.status >= 500) return show("lost", "The store cannot be read"); // What was typed must stay.
      update(fresh);
      document.title = page.title;
      arrive();
    }
  })().finally(() => (refreshing = null)));
}

// An owner that was killed announces nothing, so the page looks once more when something should have started.
function arrive() {
  const now = Date.parse(main.dataset.now);
  const wait = Date.parse(main.dataset.staleAt) - now;
  skew = now - Date.now();
  clearTimeout(going);
  if (wait > 0 && !document.hidden) going = setTimeout(refresh, Math.min(wait + 2000, DAY));
}

function relative(millis) {
  const seconds = Math.max(1, Math.floor(Math.abs(millis) / 1000));
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = first < 0 ? [[seconds, "s"]] : parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  const length = shown.map(([amount, unit]) => Math.floor(amount) + unit).join(" ");
  return millis > 0 ? `in ${length}` : `${length} ago`;
}

function tick() {
  for (const time of main.querySelectorAll("time[data-relative]")) {
    const words = relative(Date.parse(time.dateTime) - Date.now() - skew);
    if (time.textContent !== words) time.textContent = words;
  }
}

function show(state, words) {
  live.className = state;
  if (live.textContent !== words) live.textContent = words;
}

// A hidden tab holds no connection and runs no timer.
function follow() {
  changes?.close();
  clearInterval(ticking);
  clearTimeout(going);
  if (document.hidden || still) return;
  ticking = setInterval(tick, 1000);
  changes = new EventSource(document.body.dataset.changes);
  let polling; // A server that cannot hold a stream ends it after each event, and the browser asks again.
  changes.onerror = () => {
    if (!polling) show("lost", "Not connected");
    polling = false;
  };
  changes.onmessage = (event) => {
    polling = event.data === "polling";
    show("on", "Live");
    refresh();
  };
}

function tell(ok, ...content) {
  const close = Object.assign(document.createElement("button"), { textContent: "×", ariaLabel: "Close" });
  const words = document.createElement("p");
  close.onclick = () => toast.replaceChildren();
  words.append(...content);
  toast.className = ok ? "succeeded" : "failed";
  toast.replaceChildren(words, close);
  clearTimeout(fading);
  if (ok) fading = setTimeout(close.onclick, 8000);
}

const sending = new WeakSet();
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const [action, body] = [form.action, new URLSearchParams(new FormData(form, event.submitter))];
  const question = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (sending.has(form) || (question && !confirm(question))) return;
  sending.add(form);
  const response = await fetch(action, { method: "POST", body }).catch(() => null);
  const page = response && (await parse(response));
  const outcome = page?.getElementById("outcome")?.childNodes;
  const back = page?.getElementById("outcome")?.dataset.back;
  if (back) {
    sessionStorage.setItem("outcome", page.getElementById("outcome").textContent);
    return location.replace(back);
  }
  if (response?.ok) for (const control of form.elements) edited.delete(control);
  if (!still) await refresh();
  if (response?.ok) form.reset();
  sending.delete(form);
  if (outcome) tell(response.ok, ...outcome);
  else tell(false, response ? `That was not done: ${page.body.textContent.slice(0, 200)}` : "The dashboard did not answer. Is it still running?");
});

document.addEventListener("input", (event) => edited.add(event.target));
for (const name of ["pointermove", "pointerdown"]) {
  document.addEventListener(name, (event) => (pointer = [event.clientX, event.clientY]));
}
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.form?.method === "post" && (event.detail > 1 || button.ariaDisabled)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "Enter" && event.repeat) event.preventDefault();
  if (event.key === "Escape") toast.replaceChildren();
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.select();
  }
});

document.addEventListener("visibilitychange", follow);
arrive();
follow();
if (sessionStorage.getItem("outcome")) tell(true, sessionStorage.getItem("outcome"));
sessionStorage.removeItem("outcome");
