// The picture of the cluster, from what /cluster reports.
import { byId, element } from "./dom.js";

const CHART = { seconds: 120, height: 40 };
const LOADS = { prompt: "A prompt", answer: "One answer", sequences: "Many answers" };
const MOST_CAUSES = 3; // that are spelt out for one stage

function size(bytes) {
  return bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${Math.ceil(bytes / 2 ** 20)} MiB`;
}

const percent = (fraction) => `${Math.round(fraction * 100)}%`;

export function setBadge(badge, state) {
  if (badge.textContent !== state) badge.textContent = state;
  badge.dataset.state = state;
  return badge;
}

const badge = (state) => setBadge(element("span", { className: "badge" }), state);

// A bar that is filled from `start` on, both as fractions of its length.
function row(name, text, length, start = 0) {
  const fill = element("span");
  Object.assign(fill.style, { width: `${Math.min(length, 1) * 100}%`, marginLeft: `${start * 100}%` });
  const bar = element("dd", { className: `bar ${name.toLowerCase()}`, ariaHidden: "true" }, fill);
  return [element("dt", {}, name), length !== undefined && bar, element("dd", {}, text)];
}

function describeLayers({ first_layer, n_layers, has_output, fraction }) {
  const range = n_layers > 1 ? `${first_layer}–${first_layer + n_layers - 1}` : `${first_layer}`;
  const parts = [n_layers && range, has_output && "output"].filter(Boolean).join(", ");
  return fraction < 1 ? `${percent(fraction)} of ${parts}` : parts;
}

function shareRows(node, nUnits) {
  const { share } = node;
  const bytes = share.weight_bytes + share.kv_bytes + share.work_bytes;
  const memory = node.offered_bytes ? `${size(bytes)} / ${size(node.offered_bytes)}` : size(bytes);
  return [
    ...row("Layers", describeLayers(share), (share.n_layers + share.has_output) / nUnits, share.first_layer / nUnits),
    ...row("Memory", memory, bytes / (node.offered_bytes ?? bytes)),
    ...row("Busy", percent(node.busy_fraction), node.busy_fraction),
  ];
}

function nodeView(node, nUnits) {
  const name = element("span", { className: "name" }, node.name);
  const threads = node.n_threads ? `, ${node.n_threads} thread${node.n_threads > 1 ? "s" : ""}` : "";
  const cause = node.cause?.replace(`${node.name}: `, "");
  const rows = [
    ...(node.share ? shareRows(node, nUnits) : []),
    ...(node.round_trip_ms ? row("Round trip", `${node.round_trip_ms.toFixed(2)} ms`) : []),
  ];
  return element(
    "li",
    { className: node.is_bottleneck ? "node bottleneck" : "node" },
    element("h3", {}, name, node.is_bottleneck && badge("bottleneck"), badge(node.state)),
    element("p", { className: node.cause ? "note error" : "note" }, cause ?? node.device + threads),
    element("dl", {}, ...rows),
  );
}

// Whether the planner blames one of these links under some load.
function limit(links, { kind, node, peer }) {
  const isBlamed = ({ from, to }) => (kind === "sums" ? from === node || to === node : from === node && to === peer);
  return links.some((link) => link.kind === kind && isBlamed(link));
}

// One line for all the sums of a group, or for all that a stage hands on.
function linksView(name, links, bottlenecks) {
  if (!links.length) return null;
  const indirect = links.filter((link) => !link.is_direct);
  const causes = [...new Set(indirect.map((link) => link.cause))].slice(0, MOST_CAUSES);
  const loads = bottlenecks.filter((each) => limit(links, each)).map(({ load }) => LOADS[load].toLowerCase());
  return element(
    "div",
    { className: loads.length ? "link bottleneck" : "link" },
    element("span", { className: "name" }, links.length > 1 ? `${name}, ${links.length} links` : name),
    badge(indirect.length ? "through the master" : "direct"),
    loads.length > 0 && element("p", { className: "limit" }, `The predicted bottleneck of ${loads.join(" and ")}`),
    ...causes.map((cause) => element("p", { className: "note" }, cause)),
  );
}

function stageView(members, index, { n_layers, links, bottlenecks }) {
  const names = members.map((node) => node.name);
  const leaving = (kind) => links.filter((link) => link.kind === kind && names.includes(link.from));
  const nodes = element("ul", {}, ...members.map((node) => nodeView(node, n_layers + 1)));
  const title = element("p", { className: "note" }, `Stage ${index + 1}, a tensor group of ${members.length}`);
  return element(
    "li",
    {},
    members.length > 1
      ? element("div", { className: "group" }, title, nodes, linksView("Sums", leaving("sums"), bottlenecks))
      : nodes,
    linksView("↓ Activations", leaving("hand_off"), bottlenecks),
  );
}

// The stages in a token's order, and then the nodes that have no part.
function showNodes(report) {
  const stages = [];
  for (const node of report.nodes) if (node.share) (stages[node.share.stage] ??= []).push(node);
  byId("nodes").replaceChildren(
    ...stages.flatMap((members, index) => stageView(members, index, report)),
    ...report.nodes.filter((node) => !node.share).map((node) => nodeView(node)),
  );
}

function showBottlenecks(bottlenecks = []) {
  byId("limits").hidden = !bottlenecks.length;
  const rows = bottlenecks.flatMap(({ load, text }) => [element("dt", {}, LOADS[load]), element("dd", {}, text)]);
  byId("limits").lastElementChild.replaceChildren(...rows);
}

function describeMove(move) {
  return move ? `\nsending weights for a better plan: ${percent(move.done_bytes / move.total_bytes)} of ${size(move.total_bytes)}` : "";
}

function drawRates(rates) {
  const peak = Math.max(0, ...rates);
  const first = CHART.seconds - rates.length;
  const points = rates.map((rate, index) => `${first + index},${CHART.height * (1 - rate / (peak || 1))}`);
  const floor = [`${CHART.seconds - 1},${CHART.height}`, `${first},${CHART.height}`];
  const [area, line] = byId("chart").children;
  area.setAttribute("points", [...points, ...floor].join(" "));
  line.setAttribute("points", points.join(" "));
  byId("rate").textContent = (rates.at(-1) ?? 0).toFixed(1);
  byId("peak").textContent = `peak ${peak.toFixed(1)}`;
}

export function showCluster(report) {
  const { split_mode, n_ctx, n_running, n_queued } = report;
  byId("summary").textContent = split_mode
    ? `${split_mode} split · context of ${n_ctx.toLocaleString("en")} tokens\n${n_running} running, ${n_queued} queued${describeMove(report.move)}`
    : report.state === "unloaded"
      ? "The model is not loaded."
      : "The model is loading.";
  drawRates(report.tokens_per_second);
  showNodes(report);
  showBottlenecks(report.nodes.filter((node) => node.share).length > 1 ? report.bottlenecks : []);
}

export function showNoCluster(reason) {
  byId("summary").textContent = reason;
  drawRates([]);
  byId("nodes").replaceChildren();
  showBottlenecks();
}
