"""What each dashboard shows."""

from monitoring.panels import (
    dashboard,
    graph,
    heatmap,
    number,
    ranking,
    table,
    tiles,
    timeline,
    variable,
)
from monitoring.queries import (
    BY_VERSION,
    SERVERS,
    highest_of,
    mean,
    of_models,
    of_servers,
    percentile,
    rate,
    share_of_requests,
)

VERSION, SERVER, GPU = "{{model}} v{{version}}", "{{instance}}", "{{instance}} GPU {{gpu}}"
SERVER_CHOICES = [
    variable("job", "Job", "tensorgate_build_info", everything=None),
    variable("instance", "Server", 'tensorgate_build_info{job=~"$job"}'),
]
MODEL_CHOICES = [
    *SERVER_CHOICES,
    variable("model", "Model", of_servers("tensorgate_model_info")),
    variable("version", "Version", f'tensorgate_model_info{{{SERVERS}, model=~"$model"}}'),
]
PLACES = {
    'device="dla"': ("DLA", "purple"),
    'device="gpu"': ("GPU", "green"),
    'device="cpu", fallback="false"': ("CPU", "blue"),
    'fallback="true"': ("Fell back to CPU", "red"),
}
PLACE_OF_VERSION = {VERSION: highest_of("model_device", PLACES)}
PLACE_NAMES = dict(enumerate(PLACES.values(), 1))
WHERE = tiles(
    "Where each version runs",
    "Red: a server with a GPU runs it on the CPU, and the version's report says why.",
    PLACE_OF_VERSION,
    PLACE_NAMES,
    empty="No model is loaded",
)


def by_version(title, description, query, unit, **style):
    return graph(title, description, {VERSION: query}, unit, **style)


def serving():
    requests, latency = of_models("requests_total"), "request_duration_seconds"
    queue, run = "queue_duration_seconds", "compute_duration_seconds"
    fallen = of_models("model_device", 'fallback="true"')
    headline = [
        number("Requests", "Of every status.", rate(requests), "reqps"),
        number(
            "Server errors", "Status 5xx.", share_of_requests("5.."), "percentunit", red_from=0.01
        ),
        number("Median latency", "From headers to answer.", percentile(50, latency), "s"),
        number("99th percentile", "From headers to answer.", percentile(99, latency), "s"),
        number("Mean batch", "Rows in a run.", mean("batch_size")),
        number(
            "Fell back to CPU",
            "Versions that a server with a GPU runs on its CPU.",
            f"count(count by ({BY_VERSION}) ({fallen})) or vector(0)",
            red_from=1,
        ),
    ]
    traffic = [
        by_version(
            "Requests by version",
            "Of every status.",
            rate(of_models("requests_total", 'model!=""'), BY_VERSION),
            "reqps",
            stacked=True,
        ),
        graph(
            "Requests by status",
            "It includes requests for unknown models. An abandoned one's client left first.",
            {
                "{{code}}": rate(requests, "code"),
                "abandoned": rate(of_models("requests_abandoned_total")),
            },
            "reqps",
            colors={"2..": "green", "4..": "yellow", "5..": "red", "abandoned": "purple"},
        ),
        by_version(
            "Errors by version",
            "The share of requests with a status of 4xx or 5xx.",
            share_of_requests("[45]..", BY_VERSION),
            "percentunit",
        ),
    ]
    latencies = [
        by_version(title, "From headers to answer.", percentile(percent, latency, BY_VERSION), "s")
        for percent, title in {50: "Median", 95: "95th percentile", 99: "99th percentile"}.items()
    ]
    time = [
        graph(
            "Mean times",
            "What a request takes beyond the wait and the run is receiving, decoding and encoding.",
            {"request": mean(latency), "wait in the queue": mean(queue), "run": mean(run)},
            "s",
            colors={"request": "blue", "wait.*": "orange", "run": "green"},
        ),
        by_version(
            "Wait in the queue, 95th percentile",
            "When this grows and runs do not, add replicas.",
            percentile(95, queue, BY_VERSION),
            "s",
        ),
        by_version(
            "One run, 95th percentile",
            "The engine's time for one batch.",
            percentile(95, run, BY_VERSION),
            "s",
        ),
    ]
    batches = [
        by_version("Mean batch", "Rows in a run.", mean("batch_size", BY_VERSION), "short"),
        heatmap(
            "Batch sizes",
            "Runs a second, by their rows.",
            rate(of_models("batch_size_bucket"), "le"),
            "none",
        ),
        by_version(
            "Queue length",
            "Requests that were waiting at each scrape.",
            f"sum by ({BY_VERSION}) ({of_models('queue_length')})",
            "short",
        ),
    ]
    sections = {
        "": [headline, [WHERE]],
        "Traffic": [traffic],
        "Latency": [latencies],
        "Where the time goes": [time],
        "Batching": [batches],
    }
    return dashboard("Serving", "Traffic, errors, latency and batches.", MODEL_CHOICES, sections)


def memory():
    def on_host(name, by):
        return f"""sum by ({by}) ({of_servers(f"tensorgate_memory_{name}", 'device="cpu"')})"""

    return [
        graph(
            "Memory budget",
            "What models, runs and unsent answers take of the host's budget, on all servers.",
            {"{{use}}": on_host("used_bytes", "use"), "budget": on_host("budget_bytes", "device")},
            "bytes",
            colors={"budget": "gray"},
        ),
        by_version(
            "In memory",
            "The workers that have each version loaded. Its next request loads it in any other.",
            f"sum by ({BY_VERSION}) ({of_models('model_resident')})",
            "short",
            stacked=True,
        ),
        graph(
            "Loads and evictions",
            "Loads within a minute of an eviction for room mean that the budget is too small.",
            {
                "loads": rate(of_models("model_loads_total")),
                "evictions": rate(of_models("model_evictions_total")),
                "early reloads": rate(of_models("model_early_reloads_total")),
            },
            "ops",
            colors={"early.*": "red"},
        ),
    ]


def models():
    def worst(name, pick="max"):
        return {VERSION: f"{pick} by ({BY_VERSION}) ({of_models(name)})"}

    def total(name, *filters):
        return f"sum({of_servers(f'tensorgate_{name}', *filters)})"

    history = timeline(
        "Over time", "Where each version ran while it was loaded.", PLACE_OF_VERSION, PLACE_NAMES
    )
    versions = [
        table(
            "Versions",
            "A version has several rows while its replicas differ.",
            f"count by ({BY_VERSION}, state, backend) ({of_models('model_info')})",
            {label: label.title() for label in ("model", "version", "state", "backend")}
            | {"Value": "Replicas"},
        ),
        ranking(
            "Work on the DLA",
            "For versions that asked for a DLA. The GPU does the rest.",
            worst("model_dla_work_ratio", "min"),
            "percentunit",
            empty="No version asks for a DLA",
            top=1,
        ),
    ]
    verdicts = tiles(
        "Against the reference",
        "Whether every output was within its tolerance when the version was built.",
        worst("verification_passed", "min"),
        {0: ("Failed", "red"), 1: ("Passed", "green")},
        empty="Nothing was compared",
    )
    errors = [
        ranking(
            f"Largest {kind} error",
            "The worst of all outputs.",
            worst(f"verification_max_{kind[:3]}_error"),
            "sci",
            empty="Nothing was compared",
        )
        for kind in ("absolute", "relative")
    ]
    plans = {
        result: total("plans_total", f'result="{result}"')
        for result in ("built", "cached", "refused")
    }
    since = "Since each server started."
    counts = [
        number("In progress", "Versions on their way.", total("builds_in_progress"), empty="0"),
        number("Plans built", since, plans["built"], empty="0"),
        number("Plans refused", since, plans["refused"], empty="0"),
        number(
            "Cache hits",
            f"The share of plans that the store already had. {since}",
            f"{plans['cached']} / {total('plans_total')}",
            "percentunit",
            empty="no plans",
        ),
        number(
            "Mean build",
            f"TensorRT's time for a plan. {since}",
            f"{total('build_duration_seconds_sum')} / {total('build_duration_seconds_count')}",
            "s",
            empty="no builds",
        ),
        number("Time building", since, total("build_duration_seconds_sum"), "s", empty="no builds"),
    ]
    builds = [
        graph(
            "Plans by result",
            since,
            {"{{result}}": f"sum by (result) ({of_servers('tensorgate_plans_total')})"},
            "short",
            stacked=True,
            colors={"built": "green", "cached": "blue", "refused": "red"},
        ),
        graph(
            "In progress",
            "Versions that are queued, or being checked, built or verified.",
            {SERVER: of_servers("tensorgate_builds_in_progress")},
            "short",
            stacked=True,
        ),
    ]
    sections = {
        "": [[WHERE], [history], versions],
        "Verification": [[verdicts], errors],
        "Memory": [memory()],
        "Builds, of all models": [counts, builds],
    }
    return dashboard(
        "Models", "Placement, verification, memory and builds.", MODEL_CHOICES, sections
    )


def machines():
    def of_gpus(name):
        return of_servers(f"tensorgate_gpu_{name}")

    up = {SERVER: of_servers("up")}
    store = {SERVER: of_servers("tensorgate_store_reachable")}
    health = [
        timeline("Servers", "Whether it answers.", up, {0: ("Down", "red"), 1: ("Up", "green")}),
        timeline(
            "Store",
            "Without its store a server goes on with inference, but takes no upload.",
            store,
            {0: ("Unreachable", "red"), 1: ("Reachable", "green")},
        ),
        table(
            "Releases",
            "The release of tensorgate on each server.",
            f"max by (instance, version) ({of_servers('tensorgate_build_info')})",
            {"instance": "Server", "version": "Release"},
        ),
    ]
    gpus = [
        graph(
            "Utilisation",
            "The share of time that the GPU was busy. Empty without a GPU.",
            {GPU: of_gpus("utilization_ratio")},
            "percentunit",
            top=1,
        ),
        graph(
            "Memory",
            "In use by all processes. On a Jetson it is the system's.",
            {GPU: of_gpus("memory_used_bytes"), f"{GPU} total": of_gpus("memory_total_bytes")},
            "bytes",
            colors={".* total": "gray"},
        ),
        graph("Power", "On a Jetson, of the GPU's rail.", {GPU: of_gpus("power_watts")}, "watt"),
    ]
    processes = [
        graph(
            "CPU cores",
            "Used by the serving processes. Builds run in others.",
            {SERVER: rate(of_servers("process_cpu_seconds_total"), "instance")},
            "short",
        ),
        graph(
            "Resident memory",
            "Of the serving processes.",
            {SERVER: of_servers("process_resident_memory_bytes")},
            "bytes",
        ),
        graph(
            "Serving processes",
            "Those that answer, and how many were restarted since the server started.",
            {
                SERVER: of_servers("tensorgate_workers"),
                f"{SERVER} restarts": of_servers("tensorgate_worker_restarts_total"),
            },
            "short",
            colors={".* restarts": "red"},
        ),
    ]
    sections = {"": [health], "GPUs": [gpus], "Processes": [processes]}
    return dashboard("Machines", "Servers, GPUs and processes.", SERVER_CHOICES, sections)
