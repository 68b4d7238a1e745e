import { get } from "./api.js";
import { badge, counted, dotted, el, empty, failure, field, form, name, number, pager, said, time } from "./dom.js";

const PAGE = 50;
const WHOLE = 200_000; // characters
const LONGEST_QUERY = 2000;

export async function timeline(view) {
  const { given, overview, link } = view;
  const last = overview.conversation.last_seq;
  if (!last) return empty("No turns", "This conversation was rewound to its start.");
  const target = Math.min(Math.floor(Number(given.turn)) || 0, last);
  const start = target > 0 ? target - PAGE / 2 : Math.floor(Number(given.after ?? last)) || 0;
  const after = Math.max(0, given.after && !target ? Math.min(start, last - 1) : Math.min(start, last - PAGE));
  const { turns, folds } = await get("inspector/timeline", { id: given.id, after, limit: PAGE });
  const end = Math.min(after + PAGE, last);
  const pages = () =>
    pager(
      ["First", after > PAGE && link({ after: 0 })],
      ["Earlier", after > 0 && link({ after: Math.max(0, after - PAGE) })],
      ["Later", end < last && link({ after: end })],
      ["Last", end + PAGE < last && link({})],
    );
  const items = turns.map((each) => [
    turn(each, view, each.seq === target),
    folds.filter(({ last_seq }) => last_seq === each.seq).map(fold),
  ]);
  return [
    el(
      "div.bar",
      el("h2", `Turns ${number(after + 1)} to ${number(end)}`),
      pages(),
      last > PAGE &&
        form(
          "inline",
          (values) => (location.hash = link(values)),
          field("Go to turn", { name: "turn", type: "number", min: 1, max: last, required: true }),
          el("button", "Go"),
        ),
    ),
    el("ol.timeline", items),
    pages(),
  ];
}

function turn(each, { given, overview, link }, isTarget) {
  const { seq, role, speaker, text, characters, tokens, created_at, pinned, redacted, metadata } = each;
  const query = role === "user" && !redacted ? [...text].slice(0, LONGEST_QUERY).join("") : given.query;
  const body = text ? said(text) : el("div.muted", "No text");
  const showAll = async ({ target: button }) => {
    try {
      const { turns } = await get("inspector/timeline", { id: given.id, after: seq - 1, limit: 1, characters: WHOLE });
      body.textContent = turns[0]?.text ?? "";
      button.replaceWith(el("div.muted", characters > WHOLE && `Cut after ${number(WHOLE)} characters.`));
    } catch (error) {
      button.replaceWith(failure(error, showAll));
    }
  };
  const isFolded = seq <= overview.summarized_through && !pinned;
  return el(
    `li.turn${role === "user" ? ".user" : ""}${isFolded ? ".folded" : ""}${isTarget ? ".target" : ""}`,
    { tabindex: isTarget && -1 },
    el("span.seq", seq),
    el(
      "div",
      el(
        "header",
        dotted(
          el("b", name(speaker)),
          created_at && time(created_at),
          el("span.wide", counted(tokens, "token")),
          pinned && badge("Pinned", "good"),
          redacted && badge("Redacted", "bad"),
        ),
        el("a", { href: link({ tab: "context", at: seq, query }), "aria-label": `Context as of turn ${seq}` }, "Context"),
      ),
      body,
      characters > [...text].length && el("button.quiet", { click: showAll }, `Show all ${number(characters)} characters`),
      Object.keys(metadata).length > 0 && el("details", el("summary", "Metadata"), el("pre", JSON.stringify(metadata, null, 2))),
    ),
  );
}

function fold({ number: count, first_seq, last_seq, step, model, tokens, seconds, seen_seq, text, facts_text, is_current }) {
  return el(
    "li.fold",
    el(
      "details",
      { open: is_current },
      el("summary", el("b", `Fold ${count}`), ` took turns ${first_seq} to ${last_seq} `, is_current && badge("Current summary", "good")),
      dotted(name(step), model && name(model), counted(tokens, "token"), `${seconds.toFixed(1)} s`, `stored after turn ${seen_seq}`),
      text || facts_text ? said([text, facts_text].filter(Boolean).join("\n\n")) : el("p.muted", "It wrote no summary."),
    ),
  );
}
