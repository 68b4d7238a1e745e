import { post } from "./api.js";
import { badge, capital, counted, dotted, el, empty, name, number, pager, said } from "./dom.js";

const PAGE = 100;

export async function facts({ given, body, link, turnLink }) {
  const all = (await post("inspector/facts", body)).facts;
  if (!all.length) {
    return empty("No facts", "A fact is a lasting statement, such as a name, a constraint or an order number. `remember` adds one.");
  }
  const skip = Math.max(0, Math.floor(Number(given.skip)) || 0);
  const rows = all.toReversed().slice(skip, skip + PAGE).map((fact) =>
    el(
      "li",
      el(
        "div",
        said(fact.text),
        fact.kind === "added"
          ? dotted(["Added after ", turnLink(fact.seq)], fact.date)
          : dotted(turnLink(fact.seq), name(fact.speaker), fact.date, fact.kind),
      ),
      standing(fact),
    ),
  );
  return [
    el("h2.verdict", `${counted(all.length, "fact")}, ${number(all.filter((fact) => fact.in_context).length)} in the context`),
    el("ol.facts", rows),
    pager(["Newer", skip > 0 && link({ skip: skip - PAGE })], ["Older", skip + PAGE < all.length && link({ skip: skip + PAGE })]),
  ];
}

function standing({ in_context, reason, in_recent_turn, recalled, replaced_by }) {
  const how = in_context ? (in_recent_turn ? "Its turn is there" : "Quoted beside the summary") : capital(reason);
  const label = in_context ? badge("In the context", "good") : badge("Not in the context", "warn");
  const but = in_context ? replaced_by && `, but replaced by turn ${replaced_by}` : recalled && ", but its turn is recalled";
  return el("div", label, el("div.muted", how, but));
}
