"""Train a small PyTorch model on StateBench's batches, score it, and report it beside our hybrid.

python pytorch_lstm.py [--steps=N] [--out=DIR]
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import statebench_jax as sb

WIDTH, CELLS, TAPS = 64, 128, 4
State = tuple[Tensor, tuple[Tensor, Tensor]]  # the convolution's last inputs, and the LSTM's state


class Model(nn.Module):
    """A short convolution, which joins a value to the name before it, and an LSTM."""

    def __init__(self, vocab_size: int):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, WIDTH)
        self.convolution = nn.Conv1d(WIDTH, WIDTH, TAPS)
        self.lstm = nn.LSTM(WIDTH, CELLS, batch_first=True)
        self.head = nn.Sequential(nn.LayerNorm(CELLS), nn.Linear(CELLS, vocab_size))
        with torch.no_grad():  # it starts out writing little and forgetting little
            self.lstm.bias_ih_l0[:CELLS] = -3
            self.lstm.bias_ih_l0[CELLS : 2 * CELLS] = 3

    def init_state(self, batch: int) -> State:
        return torch.zeros(batch, TAPS - 1, WIDTH), (torch.zeros(1, batch, CELLS),) * 2

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """From tokens [B, T] to logits [B, T, vocabulary]."""
        recent, memory = state
        x = torch.cat([recent, self.embedding(tokens)], dim=1)
        y, memory = self.lstm(self.convolution(x.mT).mT, memory)
        return self.head(y), (x[:, 1 - TAPS :], memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", default="runs/pytorch")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    changes = {"seed": flags.seed, "train.steps": flags.steps, "task.max_assignments": 16, "task.reveal_rate": 1.0}
    config = sb.get_config("hybrid", changes | {"eval.seed": 1,"eval.lengths": (8, 16, 64, 256, 1024)})

    data = sb.dataset(config)
    torch.manual_seed(flags.seed)
    model = Model(data.vocab_size)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=len(data), pct_start=0.05, cycle_momentum=False)
    for step, batch in enumerate(torch.utils.data.DataLoader(data, batch_size=None), 1):
        logits, _ = model(batch["inputs"], model.init_state(len(batch["inputs"])))
        mask = batch["loss_mask"]
        loss = functional.cross_entropy(logits[mask], batch["targets"][mask])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}  loss {loss.item():.3f}", flush=True)

    out = f"{flags.out}/lstm"
    print(sb.evaluate_function(model, config, out=out, init_state=model.init_state, steps=len(data)))


if __name__ == "__main__":
    main()
