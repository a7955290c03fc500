"""Gets batches from the coordinator, and tracks which of them the script has trained on."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import torch
from torch.utils.hooks import RemovableHandle

from weir import _core
from weir.torch._finite import all_finite
from weir.torch._member import Member

Batch = tuple[int, int]  # the first position, and the count


class Feed:
    """The state that one optimizer keeps across passes over the data.

    A pass is one iteration over a sampler. Each begins at the position where the last one ended.
    """

    def __init__(
        self, member: Member, job: _core.Job, parameters: Callable[[], Iterable[torch.Tensor]]
    ) -> None:
        self.member = member
        self.job = job
        self.on_begin: Callable[[int], None] = lambda _: None  # gets each pass's first position
        self.parameters = parameters
        self.span: tuple[int, int] | None = None  # the range of positions of the latest pass
        self.current: Pass | None = None
        self.used: list[Batch] = []  # the batches trained on since the last step
        self._next_begin = 0
        self.continues = False  # whether this pass continues one that the script left early

    @property
    def position(self) -> int:
        """The position at which the current pass began, or at which the next will."""
        return self._next_begin

    def request(self, samples: int, batch_size: int, end: int, planned: int = 0) -> None:
        """Starts to ask for the samples before `end`, `batch_size` for each process at a time.

        `planned` is where the last pass will end, if that is known.
        """
        self.member.session.begin_pass(samples, batch_size * self.member.machine.size, end, planned)

    def fetch(self, holds_batches: bool) -> Batch | None:
        """Returns the next batch, or None at the end of the pass."""
        member, weights = self.member, self.member.weights
        if not member.session.try_fetch(holds_batches or bool(self.used)):
            weights.check()
            weights.gather_written()
            with member.handing_over() as session:
                if any(weights.written()) and all_finite(weights.buffers()):
                    session.keep_move()
                session.fetch()
            member.end_if_over()
        return member.session.batch()

    def rows(self, samples: int, batch: Batch) -> list[int]:
        """Returns the dataset's indices for this process."""
        return self.member.machine.own_rows(self.job.rows(samples, batch))

    def plan(self, samples: int) -> None:
        if self.current is None:
            self.span = 0, samples

    def begin(self, new: "Pass", samples: int) -> int:
        """Makes `new` the current pass, and returns the position at which it ends."""
        self._end_pass()
        self.current = new
        self.span = self._next_begin, self._next_begin + samples
        self.on_begin(self._next_begin)
        return self.span[1]

    def _end_pass(self) -> None:
        """Ends the current pass. If it has samples left, the next pass continues with them."""
        if self.current is None or self.span is None:
            return
        self.current.unhook()
        self.used += self.current.take_last()
        for batch in reversed(self.current.held):
            self.member.session.put_back(batch)
        if self.current.exhausted and not self.current.held:
            self._next_begin = self.span[1]
            self.continues = False
        elif self.current.trained:
            self.continues = True
            self.current.warn_if_cut_at_length()
        self.current = None

    def skip_ahead(self) -> int:
        """Moves on to new epochs, because the pass that was left early had no samples left.

        Returns the position at which the new epochs end.
        """
        begin, self._next_begin = self.span or (0, 0)
        self.span = self._next_begin, 2 * self._next_begin - begin
        self.continues = False
        return self.span[1]

    def take_used(self) -> list[Batch]:
        """Returns the batches that the current step trained on, and forgets them."""
        if self.current is not None:
            self.used += self.current.take_consumed()
        used, self.used = self.used, []
        return used

    def close(self) -> None:
        self._end_pass()
        for batch in self.take_used():
            self.member.session.spend(batch)


class Pass(Iterator[list[int]]):
    """One iteration over a sampler, which also works out which batches the script has used.

    A DataLoader prefetches, so it stays a fixed number of requests ahead of the script. That lead
    is measured at the first backward pass. From then on, the number of requests tells which batches
    the script has received. Requests after the last batch must be counted too, so this cannot be a
    generator.
    """

    def __init__(self, sampler: "Sampler", feed: Feed) -> None:
        self._sampler = sampler
        self._feed = feed
        self.held: deque[Batch] = deque()
        self._refusals = 0  # requests that found no batch
        self._requests = 0
        self._requests_at_step = 0
        self._consumed = 0
        self._steps = 0
        self._lead: int | None = None
        self._hooks: list[RemovableHandle] = []

    @property
    def trained(self) -> bool:
        return self._lead is not None

    @property
    def exhausted(self) -> bool:
        return self._refusals > 0

    def __next__(self) -> list[int]:
        feed, member, sampler = self._feed, self._feed.member, self._sampler
        with member.lock:
            member.check_training("the sampler is used")
            if self._requests == 0:
                self._begin()
            if feed.current is not self:
                raise RuntimeError("a later pass over the optimizer's sampler has taken over")
            if len(self.held) >= _core.MAX_PREFETCHED:
                advice = "the sampler is for training, and a plain DataLoader for evaluation"
                raise RuntimeError(f"{len(self.held)} batches were taken without a step; {advice}")
            self._requests += 1
            batch = feed.fetch(bool(self.held))
            if batch is None and self._requests == 1 and feed.continues:
                feed.request(sampler.samples, sampler.batch_size, feed.skip_ahead())
                batch = feed.fetch(bool(self.held))
            if batch is None:
                self._refusals += 1
                raise StopIteration
            self.held.append(batch)
            return feed.rows(sampler.samples, batch)

    def warn_if_cut_at_length(self) -> None:
        sampler = self._sampler
        if not self._feed.job.sync and self._consumed == len(sampler) and not sampler.warned:
            sampler.warned = True
            _core.log(
                True,
                "this loop stops after len(sampler) batches, which can leave samples unused unless "
                "the mode is sync; iterate to the sampler's end, or in Lightning use WeirStrategy",
            )

    def _begin(self) -> None:
        sampler = self._sampler
        end = self._feed.begin(self, sampler.epochs * sampler.samples)
        self._feed.request(sampler.samples, sampler.batch_size, end)
        self._hooks = [
            parameter.register_hook(self._note_lead)
            for parameter in self._feed.parameters()
            if parameter.requires_grad
        ]

    def _note_lead(self, _gradient: object = None) -> None:
        if self._lead is None:
            self._lead = self._requests - 1

    def unhook(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def take_consumed(self) -> list[Batch]:
        """Returns the batches that the script has received since its last step."""
        self._note_lead()
        self.unhook()
        self._steps += 1
        count = self._requests - (self._lead or 0) - self._consumed
        if self.exhausted and self._requests == self._requests_at_step:
            count = 1  # the loader has stopped making requests, so assume one batch a step
        self._requests_at_step = self._requests
        return self._take(count)

    def take_last(self) -> list[Batch]:
        """Returns the batches that the script received after its last step, if the pass ran out."""
        if self._lead is None or not self.exhausted:
            return []
        # The requests show how far the script came only if the loader asked again after the end, or
        # asked exactly once for each step. Otherwise all held batches count as used.
        shows = self._refusals > 1 or 2 < self._steps == self._requests - self._lead
        return self._take(self._requests - self._lead - self._consumed if shows else len(self.held))

    def _take(self, count: int) -> list[Batch]:
        batches = [self.held.popleft() for _ in range(min(count, len(self.held)))]
        self._consumed += len(batches)
        return batches


class Sampler(torch.utils.data.Sampler[list[int]]):
    """A `batch_sampler` for a `DataLoader`."""

    def __init__(self, feed: Feed, samples: int, batch_size: int, epochs: int) -> None:
        self._feed = feed
        self.samples = samples
        self.batch_size = batch_size
        self.epochs = epochs
        self.warned = False
        feed.plan(epochs * samples)

    def __iter__(self) -> Pass:
        if isinstance(sys._getframe(1).f_locals.get("self"), torch.utils.data.BatchSampler):
            raise TypeError(
                "optimizer.sampler() yields whole batches; give it to the DataLoader as "
                "batch_sampler=, and not as sampler="
            )
        return Pass(self, self._feed)

    def __len__(self) -> int:
        """The number of batches that one worker gets if the current workers share them evenly."""
        member = self._feed.member
        processes = max(member.session.world_size, 1) * member.machine.size
        return self.epochs * math.ceil(self.samples / (self.batch_size * processes))
