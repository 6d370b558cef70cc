"""A small causal transformer that predicts the next character at each of 80 positions.

Run this file to write model.onnx beside it.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

INPUT_SHAPE = (80,)
VOCABULARY = 96
WIDTH = 64


class CharacterTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(*INPUT_SHAPE, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(*INPUT_SHAPE))

    def forward(self, characters: Tensor) -> Tensor:
        x = self.embedding(characters) + self.positions
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return self.head(self.norm(x))


def build() -> nn.Module:
    return CharacterTransformer()


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE, dtype=torch.long), Path(__file__).with_name("model.onnx")
    # In training mode and unoptimised, so that every layer trains as it does in torch.
    torch.onnx.export(
        build(), (example,), path, dynamic_shapes=({0: "batch"},), optimize=False, external_data=False
    )
