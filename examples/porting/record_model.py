"""Record the calls of a small decoder in float16. Its weights are untrained, so nothing is downloaded."""

import torch
from torch import nn

import opconform


class Positions(nn.Module):
    def forward(self, mask):
        return mask.cumsum(1) / mask.shape[1]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions, self.head = nn.Embedding(1000, 32), Positions(), nn.Linear(32, 1000)

    def forward(self, tokens, mask):
        hidden = self.embed(tokens) + self.positions(mask)[..., None]
        return self.head(hidden.nansum(1)).argmax(-1).roll(1)


torch.manual_seed(0)
model = Decoder().half().eval()
tokens, mask = torch.randint(1000, (1, 4096)), torch.ones(1, 4096, dtype=torch.float16)

with torch.no_grad(), opconform.record("cases/", values=True):
    model(tokens, mask)
