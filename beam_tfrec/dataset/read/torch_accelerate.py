"""What a loader that Hugging Face Accelerate has prepared does to an iterable dataset.

It divides the batches among its processes, reads a step ahead, and sets the epoch by its own count.
"""

import sys
from typing import Any

from torch.utils.data import IterableDataset

DIVIDED_TWICE = (
    "Accelerate divides a prepared loader's batches among its processes, and to_torch has divided "
    "the records already, so most of them would never be read. Do not pass the loader to prepare. "
    "Write `model, optimizer = accelerator.prepare(model, optimizer)`, and move each batch with "
    "`accelerate.utils.send_to_device(batch, accelerator.device)`. If the loader must be "
    "prepared, as in the Trainer of Transformers, give Accelerate all the records: "
    "to_torch(worker=0, workers=1)."
)


class Prepared:
    """A prepared loader of an iterable dataset, whose loop is under way."""

    def __init__(self, loader: Any, processes: int) -> None:
        self._loader, self.processes = loader, processes

    @classmethod
    def active(cls) -> "Prepared | None":
        if (state := sys.modules.get("accelerate.state")) is None:
            return None
        loader = state.GradientState().active_dataloader
        if loader is None or not isinstance(loader.dataset, IterableDataset):
            return None
        return cls(loader, state.PartialState().num_processes)

    @property
    def dataset(self) -> object:
        """The one that the user gave, without Accelerate's own wrapper."""
        dataset = self._loader.dataset
        is_wrapped = isinstance(dataset, sys.modules["accelerate.data_loader"].IterableDatasetShard)
        return dataset.dataset if is_wrapped else dataset

    @property
    def epoch(self) -> int:
        """Its own count, which it gives to `set_epoch` as each loop starts."""
        return int(self._loader.iteration)

    def end(self) -> None:
        """After a refusal, so that it does not count as under way when another loader is tried."""
        self._loader.end()

    @property
    def step(self) -> int:
        """How many of the dataset's batches it takes for one step of all its processes."""
        batches: int = self._loader.batch_size or 1
        is_split = getattr(self._loader, "split_batches", False)
        return batches if is_split else batches * self.processes

    def handed_on(self, taken: int) -> int | None:
        """Of the batches that it has taken, those that the trainer has had. None if it had all."""
        if self._loader.use_stateful_dataloader:
            # It then asks for the state before it reads ahead.
            return taken
        if self._loader.end_of_dataloader:
            return None
        return max(taken - 1, 0) // self.step * self.step
