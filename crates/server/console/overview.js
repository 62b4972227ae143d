// The first page: rates, latency, and the state of every stream, source, sink and node.

import { timeChart } from "./chart.js";
import { address, badge, card, el, note, problem, table, tile, update } from "./dom.js";
import { NONE, bytes, compact, duration, exact, percent } from "./format.js";
import { samples, total } from "./history.js";

const STALE_SECONDS = 600;
const WAITING = "Measuring…";

/** @returns {Page} */
export function overviewPage() {
  const [summary, errors] = [el("p", { class: "note" }), el("div")];
  const [tiles, tables] = [el("div", { class: "tiles" }), el("div", { class: "stack" })];
  const rate = timeChart(
    "Records accepted per second",
    [{ label: "accepted", colour: "accent" }],
    compact,
  );
  const quantiles = [
    { label: "p50", colour: "accent" },
    { label: "p99", colour: "warn" },
  ];
  const latency = timeChart("Reply latency", quantiles, duration);
  const rejects = timeChart(
    "Records rejected per second",
    [{ label: "rejected", colour: "bad" }],
    compact,
  );
  const charts = [
    card("Records per second", rate.node),
    card("Reply latency", latency.node),
    card("Rejects per second", rejects.node),
  ];
  return {
    title: "Overview",
    nodes: [
      el("div", { class: "title" }, el("h1", {}, "Overview"), summary),
      errors,
      tiles,
      el("div", { class: "columns" }, ...charts),
      tables,
    ],
    refresh(status) {
      const { cluster } = status;
      const place = cluster
        ? `Traffic of node ${cluster.node} in cluster ${cluster.name}`
        : "Lone node";
      update(
        summary,
        `${place} · up ${duration(status.uptime_seconds)} · ${exact(status.http.connections)} ingest connections`,
      );
      const unowned = cluster?.unowned.length ? [`No owner: ${cluster.unowned.join(", ")}`] : [];
      const { error } = status.reloads;
      const refused = error ? [`The last reload was refused: ${error}`] : [];
      const problems = [...status.errors, ...refused, ...(cluster?.errors ?? []), ...unowned];
      update(errors, ...problems.map(problem));
      update(tiles, ...headlines(status));
      const times = samples.map((sample) => sample.time);
      const line = (/** @type {"accepted" | "rejected" | "p50" | "p99"} */ name) =>
        samples.map((sample) => sample[name]);
      rate.show(times, [line("accepted")], WAITING);
      latency.show(
        times,
        [line("p50"), line("p99")],
        times.length ? "No replies timed yet" : WAITING,
      );
      rejects.show(times, [line("rejected")], WAITING);
      update(
        tables,
        streams(status),
        keyed(status),
        sinks(status),
        sources(status),
        ...(cluster ? clusterCards(cluster) : []),
      );
    },
    close: () => [rate, latency, rejects].forEach((chart) => chart.close()),
  };
}

/** @param {Status} status */
function headlines(status) {
  const [latest, { disk }] = [samples.at(-1), status];
  const [accepted, rejected] = [total(status, "accepted"), total(status, "rejected")];
  const misdirected = Object.values(status.http.misdirected).reduce((sum, count) => sum + count, 0);
  const refused = Object.values(status.streams).reduce(
    (sum, stream) => sum + stream.refused_requests,
    misdirected,
  );
  return [
    tile("Records per second", compact(latest?.accepted), `${exact(accepted)} since the start`),
    tile("Reply latency, p99", duration(latest?.p99), `median ${duration(latest?.p50)}`),
    tile(
      "Rejected",
      exact(rejected),
      `${percent(rejected, Math.max(accepted + rejected, 1))} since the start`,
    ),
    tile(
      "Requests refused",
      exact(refused),
      misdirected
        ? el("a", { href: "#rejects" }, `${exact(misdirected)} for no stream`)
        : "since the start",
    ),
    disk && tile("Disk free", bytes(disk.free_bytes), `of ${bytes(disk.total_bytes)}`),
  ];
}

/** @param {(string | null | undefined | false)[]} errors @param {HTMLElement} otherwise */
function state(errors, otherwise) {
  const present = errors.filter((error) => typeof error === "string");
  return present.length ? el("div", {}, badge("bad", "failing"), ...present.map(note)) : otherwise;
}

/** @param {number | null | undefined} behindSeconds */
function freshness(behindSeconds) {
  return (behindSeconds ?? 0) > STALE_SECONDS ? badge("warn", "behind") : badge("good", "ok");
}

/** @param {Status} status */
function streams(status) {
  const rows = Object.entries(status.streams).map(([name, stream]) => [
    name,
    exact(stream.accepted),
    exact(stream.filtered),
    ...[stream.rejected, stream.refused_requests].map((count) =>
      count ? el("a", { href: address("rejects", { stream: name }) }, exact(count)) : "0",
    ),
  ]);
  return card(
    "Streams",
    table(
      "Streams",
      [
        "Stream",
        { number: "Accepted" },
        { number: "Filtered" },
        { number: "Rejected" },
        { number: "Requests refused" },
      ],
      rows,
    ),
  );
}

/** @param {Status} status */
function keyed(status) {
  const rows = Object.entries(status.keyed).map(([name, step]) => [
    name,
    state(
      [step.unbooked > 0 && `${exact(step.unbooked)} not booked: ${step.why_unbooked}`],
      badge("good", "ok"),
    ),
    ...[step.rows, step.repeats].map(exact),
    ...[step.matched, step.unmatched, step.waiting].map((count) =>
      step.is_join ? exact(count) : NONE,
    ),
    exact(step.keys),
  ]);
  const numbers = ["Rows", "Repeats", "Matched", "Unmatched", "Waiting", "Keys"].map((number) => ({
    number,
  }));
  const title = "Repeats and joins";
  return rows.length > 0 && card(title, table(title, ["Stream", "State", ...numbers], rows));
}

/** @param {Status} status */
function sinks(status) {
  const rows = Object.entries(status.sinks ?? {}).map(([name, sink]) => [
    name,
    state(
      [sink.error, sink.taken.length > 0 && `Taken by another writer: ${sink.taken.join(", ")}`],
      freshness(sink.behind_seconds),
    ),
    duration(sink.behind_seconds),
    sink.last_success
      ? `${duration(Math.max(Math.round(Date.now() / 1000 - sink.last_success), 0))} ago`
      : "none yet",
    ...[sink.windows_due, sink.events_due, sink.failures].map(exact),
  ]);
  const numbers = ["Behind", "Last write", "Windows due", "Events due", "Failures"].map(
    (number) => ({ number }),
  );
  return (
    !status.cluster &&
    card("Sinks", table("Sinks", ["Sink", "State", ...numbers], rows, "The config has no sink."))
  );
}

/** @param {Status} status */
function sources(status) {
  const rows = Object.entries(status.sources).map(([name, { error, lag, records, failures }]) => [
    name,
    state([error], freshness(lag?.seconds)),
    duration(lag?.seconds),
    ...[lag?.items ?? NONE, records, failures].map(exact),
  ]);
  const numbers = ["Behind", "Items behind", "Records", "Failures"].map((number) => ({ number }));
  return (
    rows.length > 0 && card("Sources", table("Sources", ["Source", "State", ...numbers], rows))
  );
}

/** @param {ClusterNode} node */
function nodeState(node) {
  if (!node.is_up)
    return node.drain === "drained" ? badge("idle", "drained") : badge("bad", "down");
  const errors = [
    ...node.errors,
    node.edge?.error,
    !node.plan_agrees && "Its config differs from this node's.",
  ];
  return state(
    errors,
    node.drain ? badge("warn", node.drain) : freshness(node.edge?.unsent_seconds),
  );
}

/** @param {Cluster} cluster */
function clusterCards(cluster) {
  const nodes = cluster.nodes.map((node) => [
    node.node,
    nodeState(node),
    node.roles.join(", "),
    node.version,
    `${duration(node.silent_seconds)} ago`,
    node.edge ? `${bytes(node.edge.unsent_bytes)}, ${duration(node.edge.unsent_seconds)}` : NONE,
  ]);
  const partitions = cluster.partitions.map(({ name, errors, phase, owner, lag, windows_due }) => [
    name,
    state(errors, badge(phase === "serving" ? "good" : "warn", phase)),
    owner,
    ...[lag ?? NONE, windows_due].map(exact),
  ]);
  const readers = cluster.sources.map(({ name, error, reader }) => [
    name,
    state([error], badge("good", "ok")),
    reader ?? NONE,
  ]);
  const writers = Object.entries(cluster.sinks).map(([name, sink]) => [
    name,
    sink.is_failing ? badge("bad", "failing") : freshness(sink.behind_seconds),
    duration(sink.behind_seconds),
  ]);
  return [
    card(
      "Sinks, at their worst partition",
      table("Sinks", ["Sink", "State", { number: "Behind" }], writers),
    ),
    card(
      "Nodes",
      table(
        "Nodes",
        ["Node", "State", "Roles", "Version", { number: "Heard" }, { number: "Unsent" }],
        nodes,
      ),
    ),
    readers.length > 0 &&
      card("Readers of sources", table("Readers", ["Source", "State", "Node"], readers)),
    card(
      "Partitions",
      table(
        "Partitions",
        ["Partition", "State", "Owner", { number: "Messages behind" }, { number: "Windows due" }],
        partitions,
      ),
    ),
  ];
}
