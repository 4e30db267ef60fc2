"use strict";

// How figures, times and keys are written.

const count = (n) => n.toLocaleString("en");
const rounded = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// joined puts a dot between the parts that are not empty.
const DOT = " · ";
const joined = (...parts) => parts.filter(Boolean).join(DOT);

function scaled(n, step, units) {
	for (; n >= step && units.length > 1; units.shift()) n /= step;
	return `${rounded(n)} ${units[0]}`;
}

// Memory is in powers of 1024 and traffic in powers of 1000, as configs mostly have them.
const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const traffic = (n) => scaled(n, 1000, ["B", "kB", "MB", "GB", "TB"]);

function duration(seconds) {
	if (seconds < 120) return `${rounded(seconds)} s`;
	if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
	const hours = Math.round(seconds / 3600);
	if (hours < 48) return `${hours} h`;
	return `${Math.floor(hours / 24)} days${hours % 24 ? ` ${hours % 24} h` : ""}`;
}

// money writes millionths as a decimal with two to six places, from their digits.
function money(millionths) {
	const digits = String(millionths).padStart(7, "0");
	return `${count(Number(digits.slice(0, -6)))}.${digits.slice(-6).replace(/0{1,4}$/, "")}`;
}

// amount writes a figure in a zone's unit. The word for a count is left to the caller.
function amount(n, unit) {
	if (unit === "millionths") return money(Math.round(n));
	if (unit === "bytes") return traffic(n);
	if (unit === "milliseconds") return n < 1000 ? `${rounded(n)} ms` : duration(n / 1000);
	return rounded(n);
}

const withUnit = (n, unit) => (unit === "tokens" ? `${amount(n, unit)} tokens` : amount(n, unit));

// clock writes Unix seconds in the reader's time zone, with the date unless it is today.
function clock(seconds, precise = true) {
	const time = new Date(seconds * 1000);
	const date = time.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
	const year = time.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
	return time.toLocaleString("en", { ...date, year, hourCycle: "h23", hour: "2-digit", minute: "2-digit", second: precise ? "2-digit" : undefined });
}

const spanText = (seconds) => (seconds < 3600 ? `${seconds / 60} min` : `${seconds / 3600} h`);

const keyText = (row) => (row.fallback && !row.id ? `${row.key} (sent no key)` : row.key);
const endText = (override) => (override.expires ? `until ${clock(Date.parse(override.expires) / 1000, false)}` : "until lifted");

// idText is the name to give to the commands, where the key as shown may be cut or escaped.
const idText = (row) => (row.id === row.key ? "" : row.id);

// planText says where a key's terms come from, and what they are besides its limit.
function planText(row) {
	const overage = row.overage_unlimited ? "unlimited overage" : row.overage && `overage up to ${amount(row.overage, row.unit)}`;
	return joined(
		row.override ? `own limit, override ${row.override}` : joined(row.limit_from && `account's limit ${row.limit_from}`, row.plan && `plan ${row.plan}`),
		overage,
		row.period_start && `since ${clock(Date.parse(row.period_start) / 1000, false)}`,
	);
}

const usedText = (row) => (row.unlimited ? "unlimited" : `${amount(row.used, row.unit)} of ${amount(row.limit, row.unit)}`);

const OVERRULED = { block: "blocked now", allow: "allowed now", pause: "passes while the zone is paused" };

// overruledText names the override that decides in place of a key's counts and ban.
const overruledText = (row) => joined(OVERRULED[row.overruled?.by], row.overruled && row.ban_left > 0 && "its ban is suspended");
