"""A 1-D CNN that names an activity from 128 readings of an accelerometer and a gyroscope."""

from torch import nn

INPUT_SHAPE = (6, 128)


def build() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(6, 32, 7, padding=3),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(32, 64, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64, 4),
    )
