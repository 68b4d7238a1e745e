// The address after # holds all that is shown, so a view can be reloaded or sent to a colleague.

import { Refusal, dropKey, get, hasKey, setKey } from "./api.js";
import { conversation } from "./conversation.js";
import { conversations } from "./conversations.js";
import { el, empty, failure, field, form, present, prose } from "./dom.js";
import { pool } from "./pool.js";

const VIEWS = { "/": conversations, "/conversation": conversation, "/pool": pool };
const page = document.getElementById("page");
const menu = document.getElementById("menu");
let holder = null;
let newest = 0;

async function show() {
  const turn = ++newest;
  const fromLink = location.hash.match(/^#key=(.*)/);
  if (fromLink) {
    setKey(fromLink[1]);
    holder = null;
    history.replaceState(null, "", "#/");
  }
  if (!hasKey()) return signIn();
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const view = VIEWS[path || "/"] ?? (() => empty("No such page", "Choose Conversations above."));
  page.setAttribute("aria-busy", "true");
  let content;
  try {
    holder ??= await get("inspector/key");
    content = await view(Object.fromEntries(new URLSearchParams(query)), { holder, retry: show });
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    if (error.status === 401 && turn === newest) return signIn(error);
    content = failure(error, show);
  }
  if (turn !== newest) return;
  showMenu(path);
  replace(content);
}

/** Focus stays with the control that had it, or else goes to what the view points at. */
function replace(content) {
  const focused = document.activeElement?.id;
  page.replaceChildren(...present([content]));
  page.removeAttribute("aria-busy");
  const kept = focused && focused !== page.id && document.getElementById(focused);
  const target = page.querySelector(".target");
  (target || kept || page.querySelector("[data-focus]") || page).focus({ preventScroll: true });
  if (target) target.scrollIntoView({ block: "center" });
  else if (!kept) scrollTo(0, 0);
}

function showMenu(path) {
  const link = (label, href, isCurrent) => el("a", { href, "aria-current": isCurrent && "page" }, label);
  const items = [
    el(
      "div.views",
      holder && link("Conversations", "#/", path !== "/pool"),
      holder?.operator && link("Pool", "#/pool", path === "/pool"),
    ),
    el(
      "div.holder",
      holder && el("span.tenant", "Tenant ", el("bdi", holder.tenant)),
      el("button.quiet", { type: "button", click: () => signIn() }, "Sign out"),
    ),
  ];
  menu.replaceChildren(...present(items));
}

function signIn(error) {
  dropKey();
  holder = null;
  newest++;
  menu.replaceChildren();
  const open = ({ key }) => {
    setKey(key.trim());
    show();
  };
  replace(
    form(
      "sign-in",
      open,
      el("h1", "Inspector"),
      el("p", "See what a model is sent of each conversation, and why. Nothing here changes anything."),
      error && failure(error),
      field("Key", { name: "key", type: "password", required: true, "data-focus": true }),
      el("button.primary", "Open"),
      el("p.muted", prose("`turnfold key create --read-only --tenant NAME` makes one. It is kept in this tab only.")),
    ),
  );
}

addEventListener("hashchange", show);
show();
