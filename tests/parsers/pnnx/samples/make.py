"""Writes the graphs in this folder with the real converter. Needs torch and the `pnnx` command.

The shapes in them are the ones that PyTorch computed. The weights are left out: tests make their own.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.SiLU())
        self.same = nn.Conv2d(8, 8, 3, padding="same", dilation=2, groups=2, bias=False)
        self.norms = nn.Sequential(
            nn.PReLU(8), nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, track_running_stats=True)
        )
        self.gain = nn.Parameter(torch.rand(1, 8, 1, 1))
        self.pool = nn.MaxPool2d(3, 2, 1, ceil_mode=True)
        self.resize = nn.Sequential(nn.AvgPool2d(2), nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 2, 0, 1)))
        self.up = nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2)
        self.shuffle = nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2))
        self.line = nn.Conv1d(8, 6, 3)
        self.volume = nn.Conv3d(1, 2, 2)
        self.rows = nn.AdaptiveAvgPool2d((1, None))
        self.patches = nn.Unfold(2, stride=2)
        self.head = nn.Linear(8, 5)

    def forward(self, image, kernel):
        x = self.stem(image)
        y = self.norms(self.same(x) + x) * self.gain
        pooled = self.pool(torch.cat(torch.chunk(y, 2, dim=1)[::-1], 1))
        wide = functional.interpolate(pooled, size=(x.size(2), x.size(3)), mode="bilinear")
        return (
            self.shuffle(self.up(pooled)),
            functional.interpolate(pooled, scale_factor=1.5),
            functional.pad(self.resize(y), (1, 1))[:, 1:5, ::2, :-1],
            self.line(wide.flatten(2)).transpose(1, 2),
            self.volume(y.unsqueeze(1)).permute(0, 2, 3, 4, 1),
            self.head(wide.mean((2, 3))).softmax(1),
            self.rows(wide).squeeze(2),
            functional.conv2d(x, kernel, None, 2),
            self.patches(x),
            x.view(x.size(0), 2, 4, -1).sum(2, keepdim=True),
        )


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.lstm = nn.LSTM(8, 6, 2, bidirectional=True, proj_size=4, batch_first=True)
        self.gru = nn.GRU(8, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True, add_bias_kv=True)
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)

    def forward(self, tokens):
        x, states = self.lstm(self.table(tokens))
        x = self.gru(x.transpose(0, 1))[0].transpose(0, 1)
        attended, weights = self.attention(x, x, x)
        y = self.norm(x + attended)
        batch, length, _ = y.shape
        query, key, value = self.qkv(y).reshape(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        left, right = torch.split(y, 6, dim=2)
        return (
            *states,
            weights,
            functional.scaled_dot_product_attention(query, key, value),
            torch.matmul(query, key.transpose(-1, -2)).argmax(-1),
            torch.bmm(left.transpose(1, 2), right),
            torch.einsum("btc,bsc->bts", x, y),
            functional.glu(y),
            torch.stack([y, x], 1),
            y[:, 0],
            y[:, :1].expand(-1, length, -1),
            y.repeat(1, 2, 1),
            y.narrow(2, 1, 3),
            *torch.max(y, 1),
            *torch.topk(y, 2),
            torch.where(y > 0, y, x),
        )


def convert(name, model, inputs, shapes, other_shapes):
    with tempfile.TemporaryDirectory() as scratch:
        torch.jit.trace(model.eval(), inputs).save(f"{scratch}/model.pt")
        for kind, extra in (("fixed", []), ("dynamic", [f"inputshape2={other_shapes}"])):
            subprocess.run(["pnnx", "model.pt", f"inputshape={shapes}", *extra], cwd=scratch, check=True)
            shutil.copy(f"{scratch}/model.pnnx.param", Path(__file__).with_name(f"{name}-{kind}.txt"))


if __name__ == "__main__":
    pictures = torch.rand(1, 3, 20, 24), torch.rand(4, 8, 3, 3)
    convert("vision", Vision(), pictures, "[1,3,20,24],[4,8,3,3]", "[2,3,36,44],[4,8,3,3]")
    convert("text", Text(), (torch.zeros(7, 9, dtype=torch.long),), "[7,9]i64", "[10,13]i64")
