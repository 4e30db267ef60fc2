// The card of one zone.

const USE_LABELS = { tokens: "tokens used", bytes: "of data", milliseconds: "of response time", millionths: "spent" };

class ZoneCard {
	element = fromTemplate("zone");
	fields = fieldsOf(this.element);
	requestsChart = new Chart(this.fields.requests);
	useChart = new Chart(this.fields.use);
	loadPanel = new LoadPanel(this.fields.load, this.fields.overloads);

	update(data, zone) {
		const f = this.fields;
		show(f.name, zone.name);
		show(f.limit, joined(zone.limit, `key ${zone.key}`, ...(zone.options ?? [])));
		for (const tag of ["paused", "monitor", "distributed"]) f[tag].hidden = !zone[tag];
		showParts(f.pause, zone.pause ? [`Paused ${endText(zone.pause)}`, zone.pause.reason, `id ${zone.pause.id}`] : [], DOT);
		f.overloaded.hidden = !zone.capacity?.overloaded;
		this.element.classList.toggle("overloaded", !f.overloaded.hidden);
		this.loadPanel.update(zone);
		this.drawRequests(data, zone);
		this.drawUse(data, zone);
		f.gauges.hidden = zone.kind === "capacity";
		fillGauge(f.memoryGauge, f.memory, zone.memory_bytes, zone.max_memory_bytes, bytes);
		fillGauge(f.keysGauge, f.keys, zone.keys, zone.max_keys, count);
		show(f.remarks, remarks(zone));
		this.listRefused(data, zone);
		this.listStanding(data, zone);
	}

	drawRequests(data, zone) {
		const usual = ["allowed", zone.monitor ? "would_refuse" : "refused"];
		const layers = REQUEST_LAYERS.filter(({ field }) => usual.includes(field) || sumOf(zone, field) > 0);
		const legend = layers.map((layer) => ({ ...layer, figure: count(sumOf(zone, layer.field)) }));
		const period = zone.history_lacking ? `since ${clock(zone.counting_since)}` : `in the last ${spanText(data.span)}`;
		fillLegend(this.fields.requestsLegend, [...legend, { field: "period", label: period }]);
		this.requestsChart.draw(data, zone.samples, { title: "Requests", layers: REQUEST_LAYERS, quiet: quietText(data, zone) });
	}

	// drawUse shows what the zone limits, if that is not requests.
	drawUse(data, zone) {
		const { use, useLegend } = this.fields;
		const quiet = `None in the last ${spanText(data.span)}`;
		const hasSlots = zone.kind === "concurrent" || zone.kind === "capacity";
		const label = USE_LABELS[zone.unit];
		use.hidden = useLegend.hidden = !hasSlots && !label;
		if (hasSlots) {
			const layers = SLOT_LAYERS.filter((layer) => !layer.line || zone.kind === "capacity");
			const now = { in_use: count(zone.in_use), waiting: count(zone.waiting), capacity: zone.capacity?.slots ? count(zone.capacity.slots) : "unlimited" };
			fillLegend(useLegend, layers.map((layer) => ({ ...layer, figure: now[layer.field] })));
			this.useChart.draw(data, zone.samples, { title: "Slots", layers, level: true, quiet });
		} else if (label) {
			const layer = { field: "used", label };
			fillLegend(useLegend, [{ ...layer, figure: amount(sumOf(zone, "used"), zone.unit) }]);
			this.useChart.draw(data, zone.samples, { title: "Use", layers: [layer], unit: zone.unit, quiet });
		}
	}

	listRefused(data, zone) {
		const f = this.fields;
		const when = (row) => (row.first === row.last ? `at ${clock(row.last)}` : `${clock(row.first)} to ${clock(row.last)}`);
		show(f.refusedTitle, `${zone.monitor ? "Most over the limit" : "Most refused"} in ${spanText(data.span)}`);
		fillTable(f.refused, zone.most_refused.map((row) => ({ name: keyText(row), figure: count(row.count), detail: joined(when(row), overruledText(row), idText(row)) })));
		show(f.nobody, zone.most_refused.length === 0 && "Nobody.");
	}

	listStanding(data, zone) {
		const f = this.fields;
		const until = (row) => `until ${clock(data.now + row.ban_left, false)}`;
		const top = zone.listing?.top ?? [];
		const banned = zone.listing?.banned ?? [];
		fillTable(f.banned, banned.map((row) => ({ name: keyText(row), figure: duration(row.ban_left), detail: joined(until(row), idText(row)) })));
		fillTable(f.top, top.map((row) => ({ name: keyText(row), figure: usedText(row), detail: joined(overruledText(row), planText(row), idText(row)) })));
		f.bans.hidden = banned.length === 0;
		f.users.hidden = top.length === 0;
		const more = zone.banned - banned.length;
		show(f.moreBanned, more > 0 && `And ${count(more)} more. Search for one, or run: caddy rate-limit top --banned`);
		show(f.listingNote, listingNote(zone.listing));
	}
}

// sumOf adds up what a chart shows, so that its legend agrees with it, also after a
// restart. A zone that has no history has only its totals.
const sumOf = (zone, field) => (zone.history_lacking ? (zone[field] ?? 0) : zone.samples.reduce((sum, sample) => sum + (sample[field] ?? 0), 0));

function quietText(data, zone) {
	if (zone.in_use > 0 || zone.waiting > 0) return `No new request in the last ${spanText(data.span)}`;
	if (zone.requests === 0 && zone.samples.length === 0) return "No request has reached this zone yet";
	return zone.history_lacking ? "Too many zones are busy for this one to have a history" : `No requests in the last ${spanText(data.span)}`;
}

function remarks(zone) {
	const since = `since ${clock(zone.counting_since)}`;
	const figure = (name, n) => n > 0 && `${name}: ${count(n)}`;
	return joined(
		figure("Bans in force", zone.banned),
		figure("Waiting now", zone.waiting),
		zone.held > 0 && `Held ${since}: ${count(zone.held)}, for ${amount((1000 * zone.wait_seconds) / zone.held, "milliseconds")} on average`,
		figure(`Keys evicted early ${since}`, zone.evictions),
		figure(`Requests with unreadable terms ${since}`, zone.unreadable_terms),
		figure(`Redis errors ${since}`, zone.redis_errors),
		zone.distributed && "Traffic and refusals are this node's. Bans and use are the fleet's.",
	);
}

function listingNote(listing) {
	if (!listing) return "Looking for bans…";
	if (listing.error) return `Bans and use cannot be listed: ${listing.error}`;
	return listing.age_seconds >= 5 && `Bans and use are as of ${duration(listing.age_seconds)} ago.`;
}
