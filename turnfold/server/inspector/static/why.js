import { post } from "./api.js";
import { address, badge, counted, dotted, el, empty, name, note, prose, said } from "./dom.js";

const STANDINGS = {
  verbatim: ["In the context", "good"],
  recalled: ["Recalled", "good"],
  fact: ["Carried as a fact", "good"],
  summary: ["In the summary", "warn"],
  replaced: ["Replaced", "plain"],
  withdrawn: ["Forgotten on request", "plain"],
  over_cap: ["Over the facts' cap", "bad"],
  recallable: ["Only recallable", "bad"],
  over_budget: ["Left out by the budget", "bad"],
  trimmed: ["Trimmed", "bad"],
  left_out: ["Left out", "bad"],
  elsewhere: ["In another conversation", "warn"],
};

export async function why({ given: { find }, body, turnLink }) {
  if (!find?.trim()) {
    return empty(
      "Type what seems forgotten",
      "You get each turn and fact that matches, where it stands, and what to do. " +
        "To explain a past reply, give the turn that it answered, and the budget and query that your app used.",
    );
  }
  const { sentence, findings, matches, notes } = await post("inspector/why", { ...body, find });
  return [
    el("h2.verdict", { role: "status" }, sentence),
    el("ol.cards", findings.map((each) => finding(each, turnLink))),
    matches > findings.length && note(`These are the best of ${counted(matches, "match", "matches")}. Add a word to narrow them.`),
    notes.map((text) => note(text)),
  ];
}

function finding({ source, conversation: id, seq, speaker, text, has_all_words, standing, sentence, advice, evidence }, turnLink) {
  const [label, tone] = STANDINGS[standing];
  const origin = id
    ? el("a", { href: address("/conversation", { id, tab: "timeline", turn: seq }) }, `Turn ${seq} of `, name(id))
    : [source === "added fact" && "Added after ", turnLink(seq)];
  return el(
    "li.card",
    el("header", dotted(origin, name(speaker), !has_all_words && "has some of the words"), badge(label, tone)),
    el(`blockquote.${tone}`, said(text)),
    el("p", prose(sentence)),
    evidence && el("blockquote", el("div.muted", "The summary says"), said(evidence)),
    el("p.muted", prose(advice)),
  );
}
