import { get } from "./api.js";
import { address, el, empty, field, form, go, name, number, pager, table, time } from "./dom.js";

export async function conversations({ user, before }) {
  const page = await get("inspector/conversations", { user, before });
  const rows = page.entries.map(({ conversation: each, opening }) => [
    [
      el("a.strong", { href: address("/conversation", { id: each.id }) }, name(each.title || each.id)),
      (each.title || opening) && el("div.muted", name(each.title ? each.id : opening)),
    ],
    each.user ? el("a", { href: address("/", { user: each.user }) }, name(each.user)) : el("span.muted", "None"),
    number(each.last_seq),
    time(each.updated_at),
  ]);
  const nothing = user
    ? empty("This user has no conversation", "A user's name must match exactly. `append(..., user=)` sets it.")
    : empty("No conversations yet", "Each one appears here with its first `append`.");
  return [
    el("h1", "Conversations", user && [" of ", name(user)]),
    el(
      "div.finders",
      form(
        "inline",
        (values) => go("/", values),
        field("User", { id: "user", name: "user", type: "search", value: user, placeholder: "Everyone" }),
        el("button", { id: "list" }, "List"),
      ),
      form(
        "inline",
        (values) => go("/conversation", values),
        field("Conversation id", { name: "id", required: true }),
        el("button", "Open"),
      ),
    ),
    rows.length ? table("Conversations", ["Conversation", "User", "Turns", "Last turn"], rows) : nothing,
    pager(
      ["Newest", before && address("/", { user })],
      ["Older", page.next_before && address("/", { user, before: page.next_before })],
    ),
  ];
}
