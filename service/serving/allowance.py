"""How much memory one engine's runs are given, and which requests are too large for it."""

from collections.abc import Sequence

from engines.records.signature import Signature, shapes_of
from service.errors import TooLarge
from service.limits import MIB
from service.serving.budget import Amount, Budget
from service.serving.request import Request
from service.serving.residence import Supplier
from service.serving.sizes import Estimator, in_mib

_LEAST_CAP, _CAP_GROWTH = 32 * MIB, 4


class Allowance:
    def __init__(self, signature: Signature, supplier: Supplier, budget: Budget) -> None:
        self._signature, self._supplier, self._budget = signature, supplier, budget
        traits = supplier.traits
        # A plan has had the memory for its largest shapes since it was loaded.
        self._is_prepaid, self._on_gpu = traits.bound_to_ranges, traits.device == "gpu"
        # A run beyond this is split where it can be, so that it leaves room for other models.
        self.comfortable = self._most[self._on_gpu] // 4

    def fit(self, request: Request) -> None:
        """Have a large request run in pieces, or raise TooLarge if it can never find room."""
        shapes = dict(shapes_of(request.inputs))
        split = self._signature.splittable(shapes)
        if split and request.rows > 1 and request.peak > self.comfortable and not self._is_prepaid:
            rows = max(request.rows * self.comfortable // request.peak, 1)
            shapes |= {name: (rows, *shapes[name][1:]) for name in split}
            estimator = Estimator(self._signature)
            request.most_rows = rows
            request.peak = estimator.peak_bytes(estimator.sizes(shapes, request.inputs))
            request.answer += 2 * request.output  # The pieces' results, and the whole of them.
        if not (amount := self._estimate([request])).fits(self._most):
            on_gpu = amount.gpu > self._most.gpu
            raise self._too_large(f"about {in_mib(amount[on_gpu])}", on_gpu)

    def amount(self, batch: Sequence[Request]) -> Amount:
        """Under a cap, that is more than the estimate, which lacks the sizes that data decides."""
        amount = self._estimate(batch)
        if not self._supplier.is_capped:
            return amount
        inputs = sum(array.nbytes for request in batch for array in request.inputs.values())
        plenty = min(self._budget.free.cpu // 2, self._budget.total.cpu // 8)
        cap = max(2 * (amount.cpu + inputs), _LEAST_CAP, plenty, batch[0].least_cap)
        return amount._replace(cpu=min(cap, self._most.cpu))

    def raise_cap(self, request: Request, cap: int, wanted: int) -> None:
        """Prepare another try for a request that has passed its cap. Raises TooLarge."""
        if (needed := max(cap, wanted)) >= self._most.cpu:
            raise self._too_large(f"over {in_mib(needed)}", on_gpu=False)
        request.least_cap = cap * _CAP_GROWTH

    @property
    def _most(self) -> Amount:
        return self._budget.total.minus(self._supplier.size)

    def _estimate(self, batch: Sequence[Request]) -> Amount:
        peak = answer = output = 0
        for request in batch:
            peak += request.peak
            answer += request.answer
            output += request.output
        if self._on_gpu:
            return Amount(output + answer, 0 if self._is_prepaid else peak)
        return Amount(peak + answer)

    def _too_large(self, needed: str, on_gpu: bool) -> TooLarge:
        flag = "--gpu-memory-budget" if on_gpu else "--memory-budget"
        return TooLarge(
            f"This request needs {needed} of memory, but the limit is "
            f"{in_mib(self._budget.total[on_gpu])} ({flag}), of which the model takes "
            f"{in_mib(self._supplier.size[on_gpu])}. Send smaller inputs."
        )
