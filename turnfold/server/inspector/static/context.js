import { post } from "./api.js";
import { badge, counted, dotted, el, figures, note, number, present, said } from "./dom.js";

const MOST_LINKS = 30;
const REDACTED = "A redaction erases the summaries that read its turn, so this may differ from what was sent then.";
const MADE_LATER = " This summary was made later, from earlier turns only.";

export async function context({ body, link, turnLink }) {
  const found = await post("inspector/context", body);
  const { report, tokens, max_tokens, summarized_through } = found;
  const to = (turn, text) => el("a", { href: link({ tab: "timeline", turn }) }, text);
  const list = (items) => {
    const links = items.slice(0, MOST_LINKS).map((item, index) => {
      const [first, last] = Array.isArray(item) ? item : [item, item];
      return [index > 0 && ", ", to(first, first === last ? `${first}` : `${first} to ${last}`)];
    });
    return items.length ? [links, items.length > MOST_LINKS && " and more"] : "None";
  };
  return [
    el("h2.verdict", body.at_seq ? `The context just after turn ${number(body.at_seq)}` : "The context now"),
    figures([
      ["Tokens", max_tokens === null ? number(tokens) : `${number(tokens)} of ${number(max_tokens)}`],
      ["Summarized", list(summarized_through ? [[1, summarized_through]] : [])],
      ["Recalled", list(report.recalled)],
      ["Left out", list(report.left_out)],
    ]),
    found.after_redaction && note(REDACTED + (found.summary_is_later ? MADE_LATER : ""), "warn"),
    report.steps.length > 0 && note(fitting(found), "warn"),
    body.query && !report.recalled.length &&
      note(report.matched_by ? `The query, matched by ${report.matched_by}, recalled nothing.` : "Nothing was looked for: every turn is here, or recall has no room, or the query is small talk."),
    report.encoder_note && note(report.encoder_note, "warn"),
    report.lag > 0 && note(`A fold is due, and has ${counted(report.lag, "turn")} to take.`),
    el("ol.cards", found.messages.map((each) => message(each, report, turnLink))),
  ];
}

function fitting({ report: { steps, gave_way: gave }, tokens_without_budget }) {
  const ran = `This read ran \`${steps.join("`, `")}\``;
  if (!gave) return `${ran} to fit the budget. With none, it would take ${counted(tokens_without_budget, "token")}.`;
  const lost = present([
    gave.turns.length > 0 && counted(gave.turns.length, "recent turn"),
    gave.summary_tokens > 0 && `${counted(gave.summary_tokens, "token")} of the summary`,
    gave.facts_tokens > 0 && `${counted(gave.facts_tokens, "token")} of the facts`,
  ]);
  return `${ran} to make room for recalled turns.${lost.length ? ` That cost ${lost.join(" and ")}.` : ""}`;
}

function message({ seq, kind, role, text, characters }, report, turnLink) {
  const label = kind === "turn" ? turnLink(seq) : el("b", kind === "summary" ? "Summary and facts" : "Recalled turns");
  const changes = ["cleared", "shortened", "merged"].filter((how) => report[how].includes(seq));
  const hidden = characters - [...text].length;
  return el(
    kind === "turn" ? "li.card" : "li.card.own",
    el("header", dotted(label, role, ...changes.map((how) => badge(how, "warn")))),
    text ? said(text) : el("div.muted", "No text"),
    hidden > 0 && el("div.muted", `The model gets ${counted(hidden, "more character")}.`),
  );
}
