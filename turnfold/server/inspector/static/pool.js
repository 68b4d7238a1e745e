import { get } from "./api.js";
import { address, badge, counted, duration, el, figures, name, note, number, said, table } from "./dom.js";

export async function pool(_, { holder, retry }) {
  const { backlog, provider, endpoints, workers, running, errors } = await get("inspector/pool");
  // A key opens only its own tenant's conversations.
  const named = ({ tenant, conversation: id }) => [
    tenant === holder.tenant ? el("a", { href: address("/conversation", { id }) }, name(id)) : name(id),
    name(tenant),
  ];
  const section = (title, columns, rows) => rows.length > 0 && [el("h2", title), table(title, columns, rows)];
  return [
    el("div.bar", el("h1", "Pool"), el("button", { id: "refresh", type: "button", click: retry }, "Refresh")),
    !workers.length && note("No worker is running, so nothing is folded. `turnfold worker` starts one.", "bad"),
    provider.failing &&
      el("div.note.bad", `The model is failing (${provider.error_kind}). The next call is in ${duration(provider.paused_seconds)}.`, said(provider.error)),
    figures([
      ["Folds due", number(backlog.due)],
      ["Running", number(backlog.running)],
      ["To retry", number(backlog.backing_off)],
      ["Parked", number(backlog.parked)],
      ["Longest wait", duration(backlog.oldest_wait_seconds)],
      // Calls are counted only under a limit.
      ...(provider.quota_used ? [["Calls this minute", number(Math.round(provider.quota_used))]] : []),
    ]),
    section(
      "Workers",
      ["Name", "Model", "Folding", "Up for"],
      workers.map((each) => [name(each.name), name(each.model), `${each.running} of ${each.concurrency}`, duration(each.uptime_seconds)]),
    ),
    section(
      "Other endpoints",
      ["Name", "Model", "Calls toward its limit", "State"],
      endpoints.map((each) => [
        name(each.name),
        name(each.model),
        number(Math.round(each.quota_used)),
        each.failing ? [badge("Failing", "bad"), said(each.error)] : badge("Working", "good"),
      ]),
    ),
    section(
      "Running folds",
      ["Conversation", "Tenant", "Worker", "Waiting"],
      running.map((each) => [...named(each), name(each.worker), counted(each.unfolded_turns, "turn")]),
    ),
    section(
      "Failures",
      ["Conversation", "Tenant", "State", "Cause"],
      errors.map((each) => [
        ...named(each),
        each.parked ? badge("Parked", "bad") : badge(counted(each.attempts, "attempt"), "warn"),
        said(each.error),
      ]),
    ),
    !errors.length && ![provider, ...endpoints].some((each) => each.failing) && note("No fold is failing."),
  ];
}
