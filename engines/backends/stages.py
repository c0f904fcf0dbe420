"""One stage of a version, as it is stored: everything that opening it takes."""

from engines.backends.build_request import BuildRequest
from engines.records.files import SavedGraph
from engines.records.report import Port, Profile, Record, StageSummary


class PlanSetup(Record):
    """What loading a plan takes besides its bytes."""

    # The file's shape of each input or output that the host reshapes or casts for a DLA.
    edges: dict[str, tuple[int, ...]] = {}
    dla_loadables: int = 0
    dla_core: int | None = None


class StoredStage(Record):
    backend: str  # As `--backend` names it.
    summary: StageSummary
    file: str  # The hash of its graph or its plan.
    weights: str | None = None  # That of a graph's weights, which lie beside it.
    inputs: list[Port]
    outputs: list[Port]
    profiles: list[Profile] = []
    setup: PlanSetup = PlanSetup()

    @property
    def blobs(self) -> list[str]:
        return [self.weights, self.file] if self.weights else [self.file]

    def with_plan(self, digest: str, dla_loadables: int, dla_core: int | None) -> "StoredStage":
        setup = PlanSetup(edges=self.setup.edges, dla_loadables=dla_loadables, dla_core=dla_core)
        return self.model_copy(update={"file": digest, "weights": None, "setup": setup})


class Buildable(Record):
    """A graph that a plan is to be built from."""

    graph: SavedGraph
    request: BuildRequest
