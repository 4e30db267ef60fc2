"use strict";

const INTERVAL = 1000; // between polls, in milliseconds
const SPAN = 60000; // of a chart
const TIMEOUT = 5000;

const byId = (id) => document.getElementById(id);
const fieldsOf = (root) => Object.fromEntries([...root.querySelectorAll("[data-field]")].map((e) => [e.dataset.field, e]));

// show sets an element's text, and hides it if there is none. It leaves equal
// text alone, so that a selection survives.
function show(element, text) {
	element.hidden = !text;
	if (element.textContent !== text) element.textContent = text;
}

const count = (n) => n.toLocaleString("en");
const rate = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

function bytes(n) {
	const units = ["B", "KiB", "MiB", "GiB", "TiB"];
	for (; n >= 1024 && units.length > 1; units.shift()) n /= 1024;
	return `${rate(n)} ${units[0]}`;
}

function duration(seconds) {
	if (seconds < 120) return `${seconds} s`;
	if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
	return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

// A Series turns running totals into rates, and keeps those of the last SPAN.
class Series {
	samples = [];

	add(time, allowed, refused) {
		const last = this.last;
		this.last = { time, allowed, refused };
		if (!last || time === last.time) return;
		if (time < last.time || allowed < last.allowed || refused < last.refused) {
			this.samples = []; // Caddy has restarted, or the zone is a new one
			return;
		}
		const seconds = (time - last.time) / 1000;
		this.samples.push({ from: last.time, to: time, allowed: (allowed - last.allowed) / seconds, refused: (refused - last.refused) / seconds });
		this.samples = this.samples.filter((s) => s.to > time - SPAN);
	}

	// recent is the mean of the last few samples, which flickers less than one.
	recent(name) {
		const samples = this.samples.slice(-3);
		return samples.length ? rate(samples.reduce((sum, s) => sum + s[name], 0) / samples.length) : "–";
	}
}

// roundUp returns a round number a little above n.
function roundUp(n) {
	const least = Math.max(n * 1.1, 1);
	const power = 10 ** Math.floor(Math.log10(least));
	return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= least);
}

class ZoneCard {
	series = new Series();
	element = byId("zone").content.firstElementChild.cloneNode(true);
	fields = fieldsOf(this.element);

	update(time, zone) {
		const f = this.fields;
		const refused = zone.refused + zone.would_refuse;
		this.element.classList.toggle("monitor", zone.monitor);
		show(f.name, zone.name);
		show(f.limit, `${zone.limit} · key ${zone.key}`);
		f.monitor.hidden = !zone.monitor;
		f.distributed.hidden = !zone.distributed;
		show(f.allowed, count(zone.allowed));
		show(f.refused, count(refused));
		show(f.refusedLabel, zone.monitor ? "would be refused" : "refused");

		this.series.add(time, zone.allowed, refused);
		this.drawChart(time, zone);
		gauge(f.memoryGauge, f.memory, zone.memory_bytes, zone.max_memory_bytes, bytes);
		gauge(f.keysGauge, f.keys, zone.keys, zone.max_keys, count);
		show(f.remarks, remarks(zone));
		this.listKeys(zone.listing);
	}

	drawChart(now, zone) {
		const samples = this.series.samples;
		const peak = Math.max(0, ...samples.map((s) => s.allowed + s.refused));
		const top = roundUp(peak);
		const x = (time) => Math.max(0, 600 * (1 - (now - time) / SPAN));
		const height = (n) => (n > 0 ? Math.max((100 * n) / top, 1.5) : 0);
		const bar = (s, base, n) => `M${x(s.from)} ${100 - height(base)}H${Math.max(x(s.to) - 2, x(s.from))}v${-height(n)}H${x(s.from)}z`;
		this.fields.allowedBars.setAttribute("d", samples.map((s) => bar(s, 0, s.allowed)).join(""));
		this.fields.refusedBars.setAttribute("d", samples.map((s) => bar(s, s.allowed, s.refused)).join(""));
		show(this.fields.scale, peak > 0 ? `${count(top)}/s` : "");
		show(this.fields.quiet, peak > 0 ? "" : zone.requests > 0 ? "No requests just now" : "No request has reached this zone yet");
	}

	listKeys(listing) {
		const f = this.fields;
		const top = listing?.top ?? [];
		const banned = listing?.banned ?? [];
		fillTable(f.top, top, (row) => count(row.refused));
		fillTable(f.banned, banned, (row) => duration(row.retry_after));
		f.bans.hidden = banned.length === 0;
		f.moreBanned.hidden = !listing?.more_banned;
		show(f.listingNote, listingNote(listing));
	}
}

function gauge(bar, label, used, bound, format) {
	bar.value = used > 0 ? Math.max(used / bound, 0.015) : 0; // a sliver tells little from none
	bar.classList.toggle("full", used >= 0.9 * bound);
	show(label, `${format(used)} of ${format(bound)}`);
}

function remarks(zone) {
	const figures = { "Waiting now": zone.waiting, Held: zone.held, Bans: zone.bans, "Keys evicted early": zone.evictions, "Redis errors": zone.redis_errors };
	const parts = Object.entries(figures).filter(([, n]) => n > 0).map(([name, n]) => `${name}: ${count(n)}`);
	if (zone.distributed) parts.push("The figures are this node's, and the listed keys are the fleet's.");
	return parts.join(" · ");
}

function listingNote(listing) {
	if (!listing) return "Looking…";
	if (listing.error) return `The keys cannot be listed: ${listing.error}`;
	const age = listing.age_seconds >= 5 ? `As of ${duration(listing.age_seconds)} ago.` : "";
	return listing.top.length > 0 ? age : `Nobody is being refused. ${age}`;
}

function fillTable(body, rows, figure) {
	while (body.rows.length > rows.length) body.deleteRow(-1);
	while (body.rows.length < rows.length) body.insertRow().append(document.createElement("td"), document.createElement("td"));
	rows.forEach((row, i) => {
		show(body.rows[i].cells[0], row.fallback && !row.id ? `${row.key} (sent no key)` : row.key);
		show(body.rows[i].cells[1], figure(row));
	});
}

const totals = { series: new Series(), fields: fieldsOf(byId("totals")) };
let cards = new Map();

function render(data) {
	const { zones, allowed, refused, keys, memory_bytes } = data.totals;
	totals.series.add(data.time, allowed, refused);
	show(totals.fields.allowed, totals.series.recent("allowed"));
	show(totals.fields.refused, totals.series.recent("refused"));
	show(totals.fields.keys, count(keys));
	show(totals.fields.memory, bytes(memory_bytes));
	byId("totals").hidden = zones === 0;
	byId("empty").hidden = zones > 0;
	byId("filter").hidden = zones <= 5 && !byId("filter").value;
	show(byId("selection"), selection(data));

	cards = new Map(data.zones.map((zone) => [zone.id, cards.get(zone.id) ?? new ZoneCard()]));
	data.zones.forEach((zone) => cards.get(zone.id).update(data.time, zone));
	const elements = [...cards.values()].map((card) => card.element);
	const list = byId("zones");
	if (elements.length !== list.children.length || elements.some((e, i) => e !== list.children[i])) list.replaceChildren(...elements);
}

function selection(data) {
	if (data.matching > data.zones.length) {
		return `These are the ${data.zones.length} of ${count(data.matching)} zones that have refused most. Filter by name to see others.`;
	}
	return data.matching === 0 && data.totals.zones > 0 ? "No zone has that in its name." : "";
}

let lastSeen = null;

function setConnection(trouble) {
	document.body.className = trouble ? "lost" : "live";
	show(byId("status"), trouble ? "Connection lost" : "Live");
	const since = lastSeen ? ` The figures are from ${lastSeen.toLocaleTimeString()}.` : "";
	show(byId("trouble"), trouble && `${trouble}${since} Trying again…`);
	if (!trouble) lastSeen = new Date();
}

const explanations = {
	401: "The server asks you to sign in again. Reload the page.",
	403: "The server no longer lets you see this page.",
	429: "A rate limit covers this page. Leave its path out of the limit.",
};

// load returns what went wrong, if anything did.
async function load() {
	// Not a relative URL, which would keep a user and password from the address bar.
	const url = `${location.origin}${location.pathname}?data&filter=${encodeURIComponent(byId("filter").value.trim())}`;
	let data;
	try {
		const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT) });
		if (!response.ok) return explanations[response.status] ?? `The server answers with status ${response.status}.`;
		data = await response.json().catch(() => null);
	} catch {
		return "The server cannot be reached.";
	}
	if (!data?.totals) return "The server no longer has the dashboard at this address.";
	render(data);
	return "";
}

async function poll() {
	const start = performance.now();
	try {
		if (!document.hidden) setConnection(await load());
	} finally {
		setTimeout(poll, Math.max(INTERVAL - (performance.now() - start), INTERVAL / 2));
	}
}

poll();
