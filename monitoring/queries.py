"""Pieces of PromQL. Each follows the choices at the top of a dashboard."""

SERVERS = 'job=~"$job", instance=~"$instance"'
MODELS = f'{SERVERS}, model=~"$model", version=~"$version"'
BY_VERSION = "model, version"


def of_servers(name, *filters):
    return _series(name, SERVERS, *filters)


def of_models(name, *filters):
    return _series(f"tensorgate_{name}", MODELS, *filters)


def rate(series, by=""):
    return f"sum{f' by ({by}) ' if by else ''}(rate({series}[$__rate_interval]))"


def percentile(percent, histogram, by=""):
    buckets = rate(of_models(f"{histogram}_bucket"), f"{by}, le" if by else "le")
    return f"histogram_quantile({percent / 100}, {buckets})"


def mean(histogram, by=""):
    total, count = (rate(of_models(f"{histogram}_{part}"), by) for part in ("sum", "count"))
    return f"{total} / {count}"


def share_of_requests(codes, by=""):
    """A status has no series until it first occurs, and its share is 0 till then."""
    known = ['model!=""'] if by else []
    some = rate(of_models("requests_total", *known, f'code=~"{codes}"'), by)
    every = rate(of_models("requests_total", *known), by)
    return f"({some} or 0 * {every}) / {every}"


def highest_of(name, filters):
    """For each version, the place from 1 of the last filter that holds on any replica."""
    ranks = (f"{rank} * {of_models(name, one)}" for rank, one in enumerate(filters, 1))
    return f"max by ({BY_VERSION}) ({' or '.join(ranks)})"


def _series(name, *filters):
    return f"{name}{{{', '.join(filters)}}}"
