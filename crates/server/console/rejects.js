// A stream's recent rejects, each with its record and reason, and the requests that were refused.

import { get, step } from "./api.js";
import { address, badge, el, field, note, problem, select, update } from "./dom.js";
import { exact, moment } from "./format.js";
import { refusalsCard } from "./refusals.js";

/** @param {URLSearchParams} query @param {() => void} reload @returns {Page} */
export function rejectsPage(query, reload) {
  const [controls, refused, summary, list] = [
    el("div", { class: "controls" }),
    el("div", { class: "stack" }),
    el("div"),
    el("div", { class: "stack" }),
  ];
  /** @type {HTMLSelectElement | undefined} */
  let picker;

  /** @param {Status["streams"]} streams */
  function makePicker(streams) {
    const names = Object.keys(streams);
    const first =
      names.find((name) => name === query.get("stream")) ??
      names.find((name) => streams[name].rejected > 0) ??
      names.find((name) => streams[name].refused_requests > 0);
    const made = select("stream", names, first);
    made.addEventListener("change", () => {
      history.replaceState(null, "", address("rejects", { stream: made.value }));
      reload();
    });
    controls.append(field("Stream", made));
    return made;
  }

  return {
    title: "Rejects",
    nodes: [
      el("div", { class: "title" }, el("h1", {}, "Rejects")),
      controls,
      refused,
      summary,
      list,
    ],
    async refresh(status) {
      picker ??= makePicker(status.streams);
      const name = picker.value;
      /** @type {[{rejects: Reject[], refusals: Refusal[], missing?: string[]}, {refusals: Refusal[]}]} */
      const [{ rejects, refusals, missing = [] }, all] = await Promise.all([
        get(`streams/${step(name)}/rejects`),
        get("refusals"),
      ]);
      const misdirected = all.refusals.filter(({ stream }) => stream === null);
      update(
        refused,
        refusalsCard("Refused requests", refusals),
        refusalsCard("Requests for no stream", misdirected),
      );
      const causes = Object.entries(status.streams[name]?.rejected_by_cause ?? {}).filter(
        ([, count]) => count > 0,
      );
      const counts = causes.map(([cause, count]) => `${cause} ${exact(count)}`).join(" · ");
      update(
        summary,
        missing.length > 0 && problem(`These nodes did not answer: ${missing.join(", ")}`),
        causes.length > 0 &&
          note(`Since this node started: ${counts}. Up to 100 follow, newest first.`),
      );
      update(
        list,
        ...rejects.map(entry),
        rejects.length === 0 && note(`No record of ${name} has been rejected since the start.`),
      );
    },
  };
}

/** @param {Reject} reject */
function entry({ time, line, cause, reason, record, node }) {
  const place = [moment(time), `line ${line}`, node].filter(Boolean).join(" · ");
  const head = el(
    "div",
    { class: "title" },
    el("h2", {}, badge("bad", cause), " ", reason),
    note(place),
  );
  return el("article", { class: "card" }, head, el("pre", {}, record));
}
