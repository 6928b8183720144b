"""One of two ranks under a library of PyTorch's: torch_rank.py LIBRARY FOLDER RANK RUNS

RUNS is a JSON list. Each is a trainer's life, which resumes from the checkpoint of its name, if
there is one. It prints, for each, the [epoch, keys] of every step.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import ChainDataset, DataLoader

import beam_tfrec

EPOCHS = 3


class Stopped(Exception):
    pass


def only_tensors(record):
    """Accelerate sends nothing else from one process to another."""
    return {"features": record["features"], "label": record["label"]}


def batches_of(folder, **options):
    split = beam_tfrec.open_dataset(folder / "out").split("train")
    return split.to_torch(batch_size=4, shuffle=True, transform=only_tensors, **options)


def loader_of(batches, run):
    context = run.get("context")
    return DataLoader(
        batches,
        batch_size=None,
        num_workers=2 if context else 0,
        multiprocessing_context=context,
        persistent_workers=run.get("persistent", False),
    )


def numbers_in(batch):
    return batch["features"][:, 0].int().tolist()


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"])


def ddp(folder, run, steps):
    batches, checkpoint = batches_of(folder), folder / run["name"]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 2))
    loader = loader_of(batches, run)
    if checkpoint.exists():
        batches.load_state_dict(torch.load(checkpoint))
    if torch.distributed.get_rank() == 0:
        next(iter(loader))
    try:
        for epoch in range(batches.epoch, EPOCHS):
            for batch in loader:
                loss_of(model, batch).backward()
                steps.append([epoch, numbers_in(batch)])
                if len(steps) == run.get("stop"):
                    raise Stopped
    except Stopped:
        if torch.distributed.get_rank() == 0:
            torch.save(batches.state_dict(), checkpoint)


def accelerate(folder, run, steps):
    from accelerate import Accelerator

    accelerator, checkpoint = Accelerator(cpu=True), folder / run["name"]
    assert accelerator.num_processes == 2
    batches = batches_of(folder, **run.get("options", {}))
    loader = loader_of(batches, run)
    model = accelerator.prepare(torch.nn.Linear(1, 2))
    if run.get("prepare"):
        loader = accelerator.prepare(loader)
    accelerator.register_for_checkpointing(batches)
    if checkpoint.exists():
        accelerator.load_state(checkpoint)
    accelerator.wait_for_everyone()
    try:
        for epoch in range(batches.epoch, EPOCHS):
            for batch in loader:
                accelerator.backward(loss_of(model, batch))
                steps.append([epoch, numbers_in(batch)])
                if len(steps) == run.get("stop"):
                    accelerator.save_state(checkpoint)
                    return
    except beam_tfrec.UsageError as error:
        steps.append(str(error))


def accelerate_with_a_wrapper(folder, run, steps):
    """Accelerate then tells the dataset nothing. Each process reads, and keeps half."""
    from accelerate import Accelerator, DataLoaderConfiguration

    records = beam_tfrec.open_dataset(folder / "out").split("train").to_torch()
    config = DataLoaderConfiguration(dispatch_batches=False)
    loader = DataLoader(ChainDataset([records]), batch_size=4, num_workers=1)
    try:
        list(Accelerator(cpu=True, dataloader_config=config).prepare(loader))
    except beam_tfrec.UsageError as error:
        steps.append(str(error))


def lightning(folder, run, steps):
    import lightning as pl

    batches, checkpoint = batches_of(folder), folder / f"{run['name']}.ckpt"

    class Data(pl.LightningDataModule):
        def train_dataloader(self):
            return loader_of(batches, run)

        def state_dict(self):
            return batches.state_dict()

        def load_state_dict(self, state):
            batches.load_state_dict(state)

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 2)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

        def on_train_batch_start(self, batch, number):
            if len(steps) == run.get("stop"):
                raise Stopped

        def training_step(self, batch):
            steps.append([self.current_epoch, numbers_in(batch)])
            return loss_of(self.layer, batch)

    # By default Lightning saves as each epoch ends.
    saver = pl.pytorch.callbacks.ModelCheckpoint(
        folder, run["name"], every_n_train_steps=run.get("every"), enable_version_counter=False
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=[saver], **quiet
    )
    resumed = checkpoint if checkpoint.exists() else None
    try:
        trainer.fit(Model(), batches if run.get("bare") else Data(), ckpt_path=resumed)
    except Stopped:
        return


def main(library, folder, rank, runs):
    folder = Path(folder)
    os.environ |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
    # Through a file, so that no port need be agreed on.
    group = f"file://{folder}/group"
    torch.distributed.init_process_group("gloo", group, rank=int(rank), world_size=2)
    multiprocessing.set_forkserver_preload(["beam_tfrec.dataset.read.torch_loader"])
    train = {"ddp": ddp, "accelerate": accelerate, "lightning": lightning}[library]
    results = []
    for run in json.loads(runs):
        results.append(steps := [])
        (accelerate_with_a_wrapper if run.get("wrap") else train)(folder, run, steps)
        torch.distributed.barrier()
    print("\n" + json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
