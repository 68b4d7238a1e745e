// One conversation: its heading, its tabs, and the choice of which context three of them explain.

import { Refusal, get } from "./api.js";
import { context } from "./context.js";
import { address, badge, counted, dotted, el, failure, field, form, go, name, note, number, time } from "./dom.js";
import { facts } from "./facts.js";
import { timeline } from "./timeline.js";
import { why } from "./why.js";

const TABS = {
  why: ["Why?", why],
  timeline: ["Timeline", timeline],
  facts: ["Facts", facts],
  context: ["Context", context],
};
const STATES = {
  due: ["A fold is due", "warn"],
  running: ["Folding", "good"],
  backing_off: ["A fold will be tried again", "warn"],
  parked: ["Parked", "bad"],
};

export async function conversation(given, { retry }) {
  const { id, at, budget, query, recall, find } = given;
  const tab = Object.hasOwn(TABS, given.tab) ? given.tab : "why";
  const overview = await get("inspector/conversation", { id });
  const kept = { id, tab, at, budget, query, recall, find };
  const whole = (text) => (text ? Number(text) : null);
  const view = {
    given,
    overview,
    link: (changes) => address("/conversation", { ...kept, ...changes }),
    body: { id, at_seq: whole(at), max_tokens: whole(budget), query, recall_tokens: whole(recall) },
  };
  view.turnLink = (turn) => el("a", { href: view.link({ tab: "timeline", turn }) }, `Turn ${turn}`);
  const content = await TABS[tab][1](view).catch((error) => {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    return failure(error, retry);
  });
  const tabs = Object.entries(TABS).map(([each, [label]]) =>
    el("a", { id: `tab-${each}`, href: view.link({ tab: each }), "aria-current": each === tab && "page" }, label),
  );
  return [
    heading(overview),
    el("nav.tabs", { "aria-label": "Views" }, tabs),
    tab !== "timeline" && controls(kept, overview.conversation.last_seq),
    el("section", { "aria-label": TABS[tab][0] }, content),
  ];
}

function heading({ conversation: { id, title, user, last_seq, updated_at, metadata }, policy, state, error, branches, ...folded }) {
  const branch = (each) =>
    el("li", dotted(el("a", { href: address("/conversation", { id: each.id }) }, name(each.id)), counted(each.last_seq, "turn"), time(each.updated_at)));
  const isBehind = branches.length > 0 && new Date(branches[0].updated_at) > new Date(updated_at);
  return [
    el("h1", name(title || id)),
    dotted(
      title && name(id),
      user && ["User ", el("a", { href: address("/", { user }) }, name(user))],
      counted(last_seq, "turn"),
      folded.summarized_through ? `Summarized through turn ${number(folded.summarized_through)}` : "Not summarized",
      ["Policy ", name(policy)],
      STATES[state] && badge(...STATES[state]),
    ),
    branches.length > 0 &&
      el("details", el("summary", isBehind ? "Branches: one was written to later" : "Branches"), el("ol", branches.map(branch))),
    Object.keys(metadata).length > 0 && el("details", el("summary", "Metadata"), el("pre", JSON.stringify(metadata, null, 2))),
    error && note(`The last fold failed (${error}). \`turnfold show\` gives the cause, and \`turnfold retry\` tries again.`, "bad"),
  ];
}

function controls(kept, last) {
  const input = (label, key, more) => field(label, { id: key, name: key, value: kept[key], ...more });
  const whole = (placeholder, min, max = 2 ** 31 - 1) => ({ type: "number", inputmode: "numeric", placeholder, min, max });
  const isWhy = kept.tab === "why";
  const hint = "Such as order number";
  return form(
    "controls",
    (values) => go("/conversation", { ...kept, ...values }),
    isWhy &&
      el(
        "div.inline.ask",
        input("Why did it forget…", "find", { type: "search", placeholder: hint, "data-focus": !kept.find }),
        el("button.primary", { id: "explain" }, "Explain"),
      ),
    el(
      "div.reading",
      input("As of turn", "at", whole("Now", 1, last)),
      input("Token budget", "budget", whole("Policy's", 0)),
      input("Recall cap", "recall", whole("None", 0)),
      input("Query for recall", "query", { placeholder: "Your app's query" }),
      !isWhy && el("button.primary", { id: "show" }, "Show"),
    ),
  );
}
