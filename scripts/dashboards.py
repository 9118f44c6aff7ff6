"""Writes the Grafana dashboards."""

import json
from pathlib import Path
from typing import Any

from committed import ROOT, write_or_check

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
Json = dict[str, Any]


def series(name: str, *matchers: str) -> str:
    chosen = ('namespace=~"$namespace"', 'store=~"$store"', *matchers)
    return f"torchstore_{name}{{{', '.join(chosen)}}}"


def rate(name: str, *matchers: str) -> str:
    return f"rate({series(name, *matchers)}[$__rate_interval])"


def total(query: str, by: str = "") -> str:
    return f"sum by ({by}) ({query})" if by else f"sum({query})"


def of_catalog(query: str, by: str = "") -> str:
    """Each member of a controller shows the same catalog, which must count once."""
    return total(f"max by (namespace, store{by and ', '}{by}) ({query})", by)


def quantile(share: float, name: str, *matchers: str, by: str = "") -> str:
    buckets = total(rate(f"{name}_seconds_bucket", *matchers), f"le, {by}" if by else "le")
    return f"histogram_quantile({share}, {buckets})"


def spread(name: str) -> dict[str, str]:
    return {"median": quantile(0.5, name), "99th percentile": quantile(0.99, name)}


def panel(kind: str, title: str, about: str, unit: str, queries: dict[str, str]) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "targets": [
            {"refId": letter, "expr": query, "legendFormat": legend, "instant": kind == "stat"}
            for letter, (legend, query) in zip("ABCD", queries.items(), strict=False)
        ],
        "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
    }


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> Json:
    made = panel("timeseries", title, about, unit, queries)
    # A store may see one sync an hour, which a line alone would not show.
    made["fieldConfig"]["defaults"]["custom"] = {
        "fillOpacity": 10,
        "showPoints": "always",
        "pointSize": 3,
    }
    made["options"] = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return made


def events(title: str, about: str, legend: str, query: str) -> Json:
    """Leaves out the kinds that did not happen."""
    made = graph(title, about, "cpm", {legend: f"60 * {query} > 0"})
    made["fieldConfig"]["defaults"]["noValue"] = "None"
    return made


def number(title: str, about: str, unit: str, query: str, colors: str = "text") -> Json:
    """With two colors, the second is for 1 and above."""
    made = panel("stat", title, about, unit, {title: query})
    steps = zip(colors.split(), (None, 1), strict=False)
    made["fieldConfig"]["defaults"]["thresholds"] = {
        "mode": "absolute",
        "steps": [{"color": color, "value": value} for color, value in steps],
    }
    made["options"] = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "orientation": "auto",
        "colorMode": "value",
        "graphMode": "none",
        "justifyMode": "auto",
        "textMode": "value",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
    }
    return made


def overview() -> list[list[Json]]:
    def catalog(title: str, about: str, query: str, colors: str = "text") -> Json:
        return number(title, about, "short", of_catalog(query), colors)

    def pieces(title: str, about: str) -> Json:
        query = series("pieces_at_risk", f'state="{title.lower()}"')
        return catalog(title, about, query, "green red")

    lag = f"{series('raft_commit_index')} - {series('raft_applied_index')}"
    return [
        [
            catalog("Leaders", "One for each store.", series("raft_leader"), "red green"),
            catalog(
                "Volumes", "In touch with the controller.", series("volumes", 'state="present"')
            ),
            catalog(
                "Away", "Volumes out of touch.", series("volumes", 'state="away"'), "green red"
            ),
            pieces("Short", "Pieces that lack a replica."),
            pieces("Lost", "Pieces that no volume has."),
            catalog("Keys", "With a committed version.", series("keys")),
            catalog("Versions", "Committed.", series("versions", 'state="committed"')),
            catalog("Open", "Versions that lack a writer.", series("versions", 'state="open"')),
        ],
        [
            graph(
                "Throughput",
                "Into volumes, out of them, and from client to client.",
                "Bps",
                {"{{direction}}": total(rate("transfer_bytes_total"), "direction")},
            ),
            graph(
                "Commit to load",
                "From a version's commit until a client has it in its tensors.",
                "s",
                spread("commit_to_load"),
            ),
        ],
        [
            graph(
                "Readers' versions",
                "What each subscriber holds. `torchstore readers` names its key and process.",
                "none",
                {"{{reader}}": series("reader_version")},
            ),
            graph(
                "Readers' lag in steps",
                "From the step that each holds to its key's newest.",
                "short",
                {"{{reader}}": series("reader_lag_steps")},
            ),
            graph(
                "Readers' lag in time",
                "Since the commit of the first version that each lacks.",
                "s",
                {"{{reader}}": series("reader_lag_seconds")},
            ),
            graph(
                "Last sync",
                "Where its time went. An engine is paused for copy and engine.",
                "s",
                {"{{reader}} {{phase}}": series("reader_sync_seconds")},
            ),
        ],
        [
            graph(
                "Queues' depth",
                "Items that are not acknowledged. A queue's info() gives its label.",
                "short",
                {"{{queue}} {{state}}": f"max by (queue, state) ({series('queue_depth')})"},
            ),
            graph(
                "Queues' age",
                "Since the oldest ready item was put.",
                "s",
                {"{{queue}}": f"max by (queue) ({series('queue_age_seconds')})"},
            ),
            graph(
                "Items that were not acknowledged",
                "Returned ones come again. Lost ones went with their volumes.",
                "cpm",
                {
                    each: f"60 * {of_catalog(rate(f'queue_items_{each}_total'))}"
                    for each in ("returned", "lost")
                },
            ),
        ],
        [
            graph(
                "Commits",
                "Versions that became the newest of their key.",
                "cpm",
                {"commits": f"60 * {of_catalog(rate('commits_total'))}"},
            ),
            events(
                "Refusals",
                "Calls answered with an error, also those that the client then repeats.",
                "{{code}}",
                total(rate("refusals_total"), "code"),
            ),
        ],
        [
            graph("Raft commits", "A put waits for two.", "s", spread("raft_commit_duration")),
            graph(
                "Raft term",
                "It rises with each election.",
                "short",
                {"{{instance}}": series("raft_term")},
            ),
            graph(
                "Raft lag", "Entries committed and not yet applied.", "short", {"{{instance}}": lag}
            ),
        ],
    ]


def transports() -> list[list[Json]]:
    ways = {"in": "Into volumes", "out": "Out of volumes", "direct": "Direct"}
    both, by_both = "{{transport}} {{direction}}", "transport, direction"
    lookups, whole = "handle_cache_lookups_total", "delta_whole_bytes_total"
    hits = total(rate(lookups, 'result="hit"'), "transport")
    by_volume = total(rate("transfer_bytes_total", 'direction!="direct"'), "instance")
    return [
        [
            graph(
                title,
                "Bytes a second, by transport.",
                "Bps",
                {
                    "{{transport}}": total(
                        rate("transfer_bytes_total", f'direction="{way}"'), "transport"
                    )
                },
            )
            for way, title in ways.items()
        ],
        [
            graph(
                f"Copy time, {name}",
                "One call's copy with one holder, or one pull of a piece.",
                "s",
                {both: f"{quantile(share, 'transfer_duration', by=by_both)} > 0"},
            )
            for share, name in ((0.5, "median"), (0.99, "99th percentile"))
        ],
        [
            events(
                "Errors", "Copies that failed.", both, total(rate("transfer_errors_total"), by_both)
            ),
            events(
                "Fallbacks",
                "By the transport that stood in. The client's log has the cause.",
                both,
                total(rate("transfer_fallbacks_total"), by_both),
            ),
        ],
        [
            graph(
                "Saved by deltas",
                "Bytes that did not cross the network, or hold up an engine on a GPU.",
                "Bps",
                {"{{path}}": total(rate("delta_saved_bytes_total"), "path")},
            ),
            graph(
                "Sent whole",
                "Bytes that could have been a delta, and why they were not.",
                "Bps",
                {"{{path}} {{cause}}": f"{total(rate(whole), 'path, cause')} > 0"},
            ),
        ],
        [
            graph(
                "Handle cache hits",
                "A miss maps, pins or registers an arena.",
                "percentunit",
                {"{{transport}}": f"{hits} / ({total(rate(lookups), 'transport')} > 0)"},
            ),
            graph(
                "Busiest volumes",
                "The ten processes that move most, in and out together.",
                "Bps",
                {"{{instance}}": f"topk(10, {by_volume} > 0)"},
            ),
        ],
    ]


def capacity() -> list[list[Json]]:
    kinds = {
        "capacity": "What the arenas may grow to.",
        "mapped": "What they have grown to, and so take from the hosts and GPUs.",
        "used": "With older versions and fan-out copies, which yield to a put.",
        "copies": "What fan-out copies take.",
    }
    arena = {kind: series(f"arena_{kind}_bytes") for kind in kinds}
    return [
        [number(kind.title(), about, "bytes", total(arena[kind])) for kind, about in kinds.items()],
        [
            graph(
                "Memory by tier",
                "Summed over the volumes.",
                "bytes",
                {f"{{{{tier}}}} {kind}": total(query, "tier") for kind, query in arena.items()},
            ),
            graph(
                "Use by volume and GPU",
                "Near 100% is normal where older versions are kept.",
                "percentunit",
                {"{{volume}} {{tier}} {{gpu}}": f"{arena['used']} / {arena['capacity']}"},
            ),
        ],
        [
            events(
                "Versions evicted",
                "Those for space went before their time, to let a put in.",
                "{{cause}}",
                of_catalog(rate("version_evictions_total"), "cause"),
            ),
            events(
                "Copies evicted",
                "Unless it was obsolete, a copy may have to be pulled again.",
                "{{cause}}",
                total(rate("copy_evictions_total"), "cause"),
            ),
            events(
                "Refused as full",
                "A put that waits for room is refused about once a second.",
                "store_full",
                total(rate("refusals_total", 'code="store_full"')),
            ),
        ],
        [
            graph(
                "Leases",
                "Views, streams and prefetches are open-ended, and keep old versions in memory.",
                "short",
                {"{{purpose}}": total(series("leases"), "purpose")},
            ),
            events(
                "Leases abandoned",
                "Their client left or fell silent while it held them.",
                "{{volume}}",
                total(rate("leases_abandoned_total"), "volume"),
            ),
        ],
        [
            graph(
                "Disk",
                "Summed over the volumes. A crash would lose what is unwritten.",
                "bytes",
                {
                    kind: total(series(f"disk_{kind}_bytes"))
                    for kind in ("limit", "used", "unwritten")
                },
            ),
            graph(
                "Disk traffic",
                "Steady loading means that what is read does not fit in memory.",
                "Bps",
                {
                    kind: total(rate(f"disk_{kind}_bytes_total"))
                    for kind in ("written", "loaded", "scrubbed")
                },
            ),
            graph(
                "Disk faults",
                "Since each volume's start. Its log has the causes.",
                "short",
                {
                    kind.replace("_", " "): total(series(f"disk_{kind}_total"))
                    for kind in ("damaged_files", "failed_writes")
                },
            ),
        ],
    ]


def variable(label: str, among: str) -> Json:
    return {
        "name": label,
        "label": label.title(),
        "type": "query",
        "datasource": SOURCE,
        "query": f"label_values(torchstore_refusals_total{among}, {label})",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        # It also matches a series that lacks the label.
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard(name: str, rows: list[list[Json]]) -> Json:
    panels: list[Json] = []
    top = 0
    for row in rows:
        width, height = 24 // len(row), 4 if row[0]["type"] == "stat" else 8
        for column, each in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, **each})
        top += height
    source = {
        "name": "datasource",
        "label": "Data source",
        "type": "datasource",
        "query": "prometheus",
    }
    others = {
        "type": "dashboards",
        "title": "TorchStore",
        "tags": ["torchstore"],
        "icon": "dashboard",
        "tooltip": "",
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
    }
    return {
        "uid": f"torchstore-{name}",
        "title": f"TorchStore / {name.title()}",
        "tags": ["torchstore"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [others],
        "templating": {
            "list": [
                source,
                variable("namespace", ""),
                variable("store", '{namespace=~"$namespace"}'),
            ]
        },
        "panels": panels,
    }


def outputs() -> dict[Path, str]:
    pages = {"overview": overview(), "transports": transports(), "capacity": capacity()}
    return {
        ROOT / f"dashboards/{name}.json": json.dumps(dashboard(name, rows), indent=2) + "\n"
        for name, rows in pages.items()
    }


if __name__ == "__main__":
    write_or_check(__doc__, outputs)
