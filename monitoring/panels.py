"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from itertools import count

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24


def dashboard(name, description, variables, sections):
    """`sections` maps a heading, or "", to rows of panels. A row's panels share its width."""
    panels, top = [], 0
    for heading, rows in sections.items():
        for row in [[_heading(heading)], *rows] if heading else rows:
            width, height = GRID_WIDTH // len(row), max(panel["gridPos"]["h"] for panel in row)
            for left, panel in zip(count(0, width), row):
                place = {"x": left, "y": top, "w": width, "h": height}
                panels.append({"id": len(panels) + 1, **panel, "gridPos": place})
            top += height
    source = {"name": "datasource", "label": "Source", "type": "datasource", "query": "prometheus"}
    return {
        "uid": f"tensorgate-{name.lower()}",
        "title": f"tensorgate: {name}",
        "description": description,
        "tags": ["tensorgate"],
        "schemaVersion": 39,
        "refresh": "10s",
        "time": {"from": "now-30m", "to": "now"},
        "graphTooltip": 1,  # One crosshair for all panels.
        "links": [
            {"type": "dashboards", "tags": ["tensorgate"], "includeVars": True, "keepTime": True}
        ],
        "templating": {"list": [source, *variables]},
        "panels": panels,
    }


def variable(label, title, series, *, everything=".*"):
    """With `everything=None`, All stands for the values on offer and no others."""
    return {
        "name": label,
        "label": title,
        "type": "query",
        "datasource": SOURCE,
        "query": f"label_values({series}, {label})",
        "current": {"text": "All", "value": "$__all"},
        "refresh": 2,  # Whenever the time range moves.
        "sort": 7,  # Natural order.
        "multi": True,
        "includeAll": True,
        **({"allValue": everything} if everything else {}),
    }


def number(title, description, query, unit="short", *, red_from=None, empty="no requests"):
    """One figure, as it is now."""
    steps = [{"color": "text" if red_from is None else "green", "value": None}]
    steps += [] if red_from is None else [{"color": "red", "value": red_from}]
    field = {
        "unit": unit,
        "noValue": empty,
        "mappings": [{"type": "special", "options": {"match": "nan", "result": {"text": empty}}}],
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": steps},
    }
    options = {"colorMode": "value", "graphMode": "none", **_latest()}
    return _panel("stat", title, description, _now({title: query}), field, options, height=4)


def tiles(title, description, queries, states, *, empty):
    """A coloured tile for each series. `states` maps a value to its text and colour."""
    options = {
        "colorMode": "background",
        "graphMode": "none",
        "textMode": "value_and_name",
        "justifyMode": "center",
        "text": {"titleSize": 14, "valueSize": 22},
        **_latest(),
    }
    field = _named(states) | {"noValue": empty}
    return _panel("stat", title, description, _now(queries), field, options, height=5)


def timeline(title, description, queries, states):
    options = {"mergeValues": True, "showValue": "auto", "legend": {"showLegend": False}}
    return _panel("state-timeline", title, description, _over(queries), _named(states), options)


def graph(title, description, queries, unit, *, stacked=False, colors=None, top=None):
    """`queries` maps legends to queries, and `colors` patterns of legends to colours."""
    style = {
        "drawStyle": "line",
        "lineWidth": 1 if stacked else 2,
        "fillOpacity": 35 if stacked else 8,
        "showPoints": "never",
        "stacking": {"mode": "normal" if stacked else "none", "group": "A"},
    }
    field = {"unit": unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": style}
    field |= {} if top is None else {"max": top}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    panel = _panel("timeseries", title, description, _over(queries), field, options)
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byRegexp", "options": f"/^{pattern}$/"},
            "properties": [{"id": "color", "value": {"mode": "fixed", "fixedColor": color}}],
        }
        for pattern, color in (colors or {}).items()
    ]
    return panel


def ranking(title, description, queries, unit, *, empty, top=None):
    """A bar for each series, as it is now."""
    (legend,) = queries
    # Without a name of its own, a lone bar is left unnamed.
    name = legend.replace("{{", "${__field.labels.").replace("}}", "}")
    field = {"unit": unit, "min": 0, "noValue": empty, "displayName": name}
    field |= {"color": {"mode": "fixed", "fixedColor": "blue"}}
    field |= {} if top is None else {"max": top}
    options = {"orientation": "horizontal", "displayMode": "basic", **_latest()}
    return _panel("bargauge", title, description, _now(queries), field, options)


def heatmap(title, description, buckets, unit):
    options = {
        "calculate": False,
        "cellGap": 1,
        "color": {"mode": "scheme", "scheme": "Blues", "steps": 32},
        "yAxis": {"unit": unit},
    }
    targets = _over({"{{le}}": buckets}, format="heatmap")
    return _panel("heatmap", title, description, targets, {}, options) | {"maxDataPoints": 60}


def table(title, description, query, columns):
    """`columns` maps labels, and "Value", to headings. The rest is left out."""
    panel = _panel("table", title, description, _now({"": query}, format="table"), {}, {})
    arrangement = {
        "excludeByName": {name: True for name in ("Time", "Value") if name not in columns},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    return panel | {"transformations": [{"id": "organize", "options": arrangement}]}


def _panel(kind, title, description, targets, field, options, height=8):
    return {
        "type": kind,
        "title": title,
        "description": description,
        "gridPos": {"h": height},
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": field, "overrides": []},
        "options": options,
    }


def _heading(title):
    return {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": {"h": 1}}


def _over(queries, **details):
    return [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, **details}
        for index, (legend, query) in enumerate(queries.items())
    ]


def _now(queries, **details):
    return _over(queries, instant=True, range=False, **details)


def _latest():
    return {"reduceOptions": {"calcs": ["last"], "values": False}}


def _named(states):
    names = {str(value): {"text": text, "color": color} for value, (text, color) in states.items()}
    return {
        "color": {"mode": "fixed", "fixedColor": "transparent"},
        "mappings": [{"type": "value", "options": names}],
    }
