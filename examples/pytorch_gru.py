"""Train a small PyTorch model on StateBench's batches, score it, and report it beside our hybrid.

It needs torch 2.9 or later, for Muon. Run it as `python pytorch_gru.py [--steps=N] [--out=DIR]`.
"""

import argparse

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

import statebench_jax as sb
from statebench_jax.data.curriculum import Curriculum
from statebench_jax.data.datasets import Dataset

WIDTH, TAPS = 128, 4
State = tuple[Float[Tensor, "B taps D"], Float[Tensor, "1 B D"]]


class Model(nn.Module):
    """A short convolution, which joins a value to the name before it, and a GRU."""

    def __init__(self, vocab_size: int):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, WIDTH)
        self.convolution = nn.Linear(TAPS * WIDTH, WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.gate = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.RMSNorm(WIDTH)
        self.head = nn.Linear(WIDTH, vocab_size)
        keeping = self.gru.get_parameter("bias_ih_l0")[WIDTH : 2 * WIDTH]
        nn.init.constant_(keeping, 3)  # it starts out keeping its state

    def init_state(self, batch: int) -> State:
        return torch.zeros(batch, TAPS - 1, WIDTH), torch.zeros(1, batch, WIDTH)

    def forward(
        self, tokens: Int[Tensor, "B T"], state: State
    ) -> tuple[Float[Tensor, "B T vocabulary"], State]:
        recent, memory = state
        embedded = torch.cat([recent, self.embedding(tokens)], dim=1)
        x = silu(self.convolution(embedded.unfold(1, TAPS, 1).flatten(2)))
        y, memory = self.gru(x, memory)
        logits = self.head(self.norm(y * self.gate(x).sigmoid()))
        return logits, (embedded[:, 1 - TAPS :], memory)


def train(model: Model, data: Dataset, curriculum: Curriculum) -> None:
    names = ("convolution.weight", "gate.weight", "gru.weight_ih_l0", "gru.weight_hh_l0")
    matrices = [model.get_parameter(name) for name in names]
    others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
    optimizers = [torch.optim.Muon(matrices, 0.02), torch.optim.AdamW(others, 4e-3)]
    schedules = [torch.optim.lr_scheduler.LambdaLR(each, curriculum.fall) for each in optimizers]
    while not curriculum.is_finished:
        arrays = data.at_stage(curriculum.length)[curriculum.step]
        batch = torch.utils.data.default_convert(arrays)
        # A program sets every variable that it asks for, so this model can ignore `segment_ids`.
        logits, _ = model(batch["inputs"], model.init_state(len(batch["inputs"])))
        logits, targets = logits[batch["loss_mask"]], batch["targets"][batch["loss_mask"]]
        loss = cross_entropy(logits, targets)
        curriculum.record((logits.argmax(-1) == targets).float().mean().item())
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        if curriculum.step % 100 == 0:
            print(f"step {curriculum.step}  length {curriculum.length}  loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="the budget")
    parser.add_argument("--count", type=int, default=64, help="test programs at each length")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="runs/pytorch")
    flags = parser.parse_args()
    recipe = {"seed": flags.seed, "train.steps": flags.steps, "task.max_assignments": 16}
    recipe |= {"eval.lengths": (8, 16, 64, 256, 1024), "eval.count": flags.count}
    config = sb.get_config("hybrid", recipe)

    data = sb.dataset(config)
    torch.manual_seed(flags.seed)
    model, curriculum = Model(data.vocab_size), data.curriculum()
    train(model, data, curriculum)
    out, course = f"{flags.out}/gru", curriculum.course()
    print(sb.evaluate_function(model, config, out=out, init_state=model.init_state, course=course))

    print(sb.evaluate(sb.fit(config, f"{flags.out}/hybrid")))
    print(sb.report(flags.out))


if __name__ == "__main__":
    main()
