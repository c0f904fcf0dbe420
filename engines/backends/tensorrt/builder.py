"""Builds a plan from an ONNX file. Importing this loads TensorRT."""

from dataclasses import replace
from pathlib import Path

from engines.backends.build_request import BuildRequest
from engines.backends.machine import Machine
from engines.backends.tensorrt import dla, refusals, variants
from engines.backends.tensorrt.agreement import misreadings
from engines.backends.tensorrt.layers import list_layers
from engines.backends.tensorrt.library import LOGGER, Log, start, tidy, trt
from engines.backends.tensorrt.plans import BuildRefused, Built, OnProgress, file_name
from engines.backends.tensorrt.progress import Monitor, silenced
from engines.errors import MachineFault, OutOfMemory
from engines.records.report import Finding, InputRange, Profile
from engines.text import quote


def build_plan(
    model_path: Path,
    request: BuildRequest,
    machine: Machine,
    on_progress: OnProgress = lambda phase, done, total: None,
    timing_cache: bytes | None = None,
) -> Built:
    """Build for the machine's GPU. An exception from `on_progress` cancels and is raised here.

    Call it in a process of its own: it takes over the standard streams, and a bad model can crash
    the parser.

    Raises:
        BuildRefused: The model is at fault.
        MachineFault: The machine cannot build, or is out of memory.
    """
    if not machine.can_build:
        raise MachineFault(machine.advice)
    with silenced(on_progress) as report, LOGGER.listening() as log:
        try:
            built = _Build(request, machine, log).run(model_path, report, timing_cache)
        except MemoryError:
            raise OutOfMemory("The build ran out of host memory.") from None
        except BuildRefused as refusal:
            raise BuildRefused(request.as_uploaded(refusal.findings)) from None
    return replace(built, findings=request.as_uploaded(built.findings))


class _Build:
    def __init__(self, request: BuildRequest, machine: Machine, log: Log) -> None:
        self._request, self._release, self._log = request, machine.release, log
        wants_dla = request.placement.policy != "gpu"
        self._placement = request.placement.model_copy(update={"confirmed": True})
        self._findings: list[Finding] = []
        if wants_dla and not machine.dla_cores:
            self._placement, self._findings = dla.without_dla(request, machine)
        self._uses_dla = any(node.device == "dla" for node in self._placement.nodes.values())
        self._weakly_typed = self._release.has_weak_typing and (
            self._uses_dla or bool(request.dynamic_ranges)
        )
        self._builder = _create_builder(machine)
        strong = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._network = self._builder.create_network(0 if self._weakly_typed else strong)
        self._config = self._builder.create_builder_config()
        if self._network is None or self._config is None:
            raise MachineFault(f"TensorRT cannot start a build: {log.cause}.")
        # It owns the weights, so it must live as long as the build.
        self._parser = trt.OnnxParser(self._network, LOGGER)

    def run(self, model_path: Path, on_progress: OnProgress, timing_cache: bytes | None) -> Built:
        on_progress("Parsing the model", 0, 100)
        self._parse(model_path)
        self._configure()
        cache = self._attach_cache(timing_cache) if self._release.has_timing_cache else None
        plan = self._compile(on_progress)
        if self._uses_dla:
            self._placement, self._findings = dla.read_back(
                plan, self._log, self._layers, self._request
            )
        on_progress("Built", 100, 100)
        timings = None if cache is None else cache.serialize()
        return Built(
            plan, None if timings is None else bytes(timings), self._placement, self._findings
        )

    def _parse(self, model_path: Path) -> None:
        if self._uses_dla and self._release.adjusts_for_dla:
            variants.adjust_for_dla(self._parser)
        if not self._parser.parse_from_file(str(model_path)):
            raise refusals.parse_failure(self._parser, self._log, self._request.operators)
        self._layers = list_layers(self._network)
        if findings := misreadings(
            self._network,
            self._parser,
            self._layers,
            self._request,
            weakly_typed=self._weakly_typed,
        ):
            raise BuildRefused(findings)
        self._log.errors.clear()  # The parser got past them, so they explain no later failure.

    def _configure(self) -> None:
        # TF32 would round the products of an FP32 model to 10 bits, unasked.
        self._config.clear_flag(trt.BuilderFlag.TF32)
        inputs = [self._network.get_input(index) for index in range(self._network.num_inputs)]
        if variable := [t for t in inputs if t.is_shape_tensor or -1 in tuple(t.shape)]:
            for profile in self._request.profiles or [{}]:
                self._add_profile(profile, variable)
        on_gpu = set(range(len(self._layers)))
        if self._uses_dla:
            on_gpu = dla.assign_devices(self._network, self._config, self._layers, self._placement)
        if self._weakly_typed:
            ranges = self._request.dynamic_ranges
            variants.set_precisions(self._network, self._config, ranges, on_gpu)

    def _add_profile(self, profile: Profile, inputs: "list[trt.ITensor]") -> None:
        native = self._builder.create_optimization_profile()
        for tensor in inputs:
            name = file_name(tensor.name, profile)
            try:
                _set_range(native, tensor, profile.get(name))
            except TypeError:  # Older bindings take only 32 bits.
                raise _bad_profile(f"The range of {quote(name)} is too large.") from None
            except (ValueError, RuntimeError) as error:
                cause = self._log.cause if self._log.errors else tidy(str(error))
                raise _bad_profile(f"The range of {quote(name)} is refused: {cause}.") from None
        if self._config.add_optimization_profile(native) < 0:
            raise _bad_profile(f"A profile is refused: {self._log.cause}.")

    def _attach_cache(self, stored: bytes | None) -> "trt.ITimingCache | None":
        """A cache that is damaged, or comes from another GPU, gives way to an empty one."""
        with LOGGER.listening():
            for content in dict.fromkeys((stored or b"", b"")):
                cache = self._config.create_timing_cache(content)
                if cache is not None and self._config.set_timing_cache(cache, False):
                    return cache
        return None

    def _compile(self, on_progress: OnProgress) -> bytes:
        monitor = Monitor(on_progress)
        self._config.progress_monitor = monitor
        plan = self._builder.build_serialized_network(self._network, self._config)
        if monitor.error:
            raise monitor.error
        if plan is None:
            raise refusals.build_failure(self._log, self._layers, self._request.operators)
        return bytes(plan)


def _create_builder(machine: Machine) -> "trt.Builder":
    if machine.gpu and not machine.release.plans_are_portable:
        from engines.backends.gpu.runtime import checked, cudart

        checked(cudart.cudaSetDevice(machine.gpu.index), "choosing the GPU")
    return start(trt.Builder)


def _set_range(
    profile: "trt.IOptimizationProfile", tensor: "trt.ITensor", sizes: InputRange | None
) -> None:
    if sizes is None:
        raise ValueError("the input is variable, but the profile has no range for it")
    if -1 in tuple(tensor.shape):
        profile.set_shape(tensor.name, *map(trt.Dims, (sizes.min, sizes.opt, sizes.max)))
    if tensor.is_shape_tensor:
        if sizes.values is None:
            raise ValueError("its values decide shapes, but the profile gives no values for it")
        profile.set_shape_input(tensor.name, sizes.values.min, sizes.values.opt, sizes.values.max)


def _bad_profile(message: str) -> BuildRefused:
    fix = "Give a range for each variable input, and values for each shape tensor, in profiles."
    return BuildRefused(
        [Finding(severity="error", code="profile-refused", message=message, fix=fix)]
    )
