"""The character LSTM of McMahan et al. 2017: it predicts the next character at each of 80 positions.

Run this file to write model.onnx beside it.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

INPUT_SHAPE = (80,)
VOCABULARY = 96


class CharacterLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 8)
        self.lstm = nn.LSTM(8, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, VOCABULARY)

    def forward(self, characters: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(characters))[0])


def build() -> nn.Module:
    return CharacterLstm()


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE, dtype=torch.long), Path(__file__).with_name("model.onnx")
    # In training mode and unoptimised, so that every layer trains as it does in torch.
    torch.onnx.export(
        build(), (example,), path, dynamic_shapes=({0: "batch"},), optimize=False, external_data=False
    )
